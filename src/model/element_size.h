/* The sizes of the types of tensors and collectives. */
#ifndef MODEL_ELEMENT_SIZE_H
#define MODEL_ELEMENT_SIZE_H

#include <stdint.h>

/* In bytes, by the name of a c10::ScalarType, of its C++ type, or of one of HCCL's types; 0 if it
 * is not known. */
int64_t element_size_of(const char *type);

#endif
