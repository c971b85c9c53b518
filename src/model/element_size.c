#include "model/element_size.h"

#include "base/array.h"

#include <string.h>

int64_t element_size_of(const char *type) {
    /* The first that is found counts. Most names hold their bits. */
    static const struct {
        const char *part;
        int64_t size;
    } types[] = {
        {"ComplexDouble", 16},
        {"ComplexFloat", 8},
        {"ComplexHalf", 4},
        {"complex<double", 16},
        {"complex<float", 8},
        {"complex<c10::Half", 4},
        {"Float4", 1},
        {"128", 16},
        {"64", 8},
        {"32", 4},
        {"16", 2},
        {"8", 1},
        {"Double", 8},
        {"Long", 8},
        {"Float", 4},
        {"Short", 2},
        {"Int", 4},
        {"Half", 2},

        {"Byte", 1},
        {"Char", 1},
        {"Bool", 1},
    };
    for (size_t at = 0; at < COUNT_OF(types); at++)
        if (strcasestr(type, types[at].part))
            return types[at].size;
    return 0;
}
