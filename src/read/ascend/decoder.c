/* Getting the device's side out of a CANN folder: from an export, msprof or the native decoder. */
#include "read/ascend/decoder.h"
#include "base/lock.h"
#include "read/ascend/derived.h"
#include "read/cann/cann.h"

#include <stdlib.h>
#include <unistd.h>

static void set_decoder_name(struct ascend *capture, const char *name) {
    capture->model->run.decoder = model_intern(capture->model, text_of(name));
}

static const char *folder_in_use(const struct ascend *capture, const struct raw_copy *copy) {
    return copy->folder ? copy->folder : capture->cann;
}

/* It leaves its files in the folder, where the vendor's tools expect them. A folder that cannot or
 * must not take them is copied first. The caller frees `copy`, even after an error. */
static opscope_error *run_msprof(struct ascend *capture, bool may_write, struct raw_copy *copy,
                                 bool *has_run) {
    *has_run = msprof_is_on_path();
    if (!*has_run)
        return NULL;
    if (may_write && access(capture->cann, W_OK) == 0 &&
        !derived_has_foreign_files(capture->cann)) {
        opscope_error *error = msprof_run(capture, capture->cann, has_run);
        opscope_error_free(derived_register(capture->cann)); /* without that, they are only kept */
        RETURN_IF_ERROR(error);
    } else {
        RETURN_IF_ERROR(raw_copy_make(copy, capture->cann, &capture->options->progress));
        RETURN_IF_ERROR(msprof_run(capture, copy->folder, has_run));
    }
    return *has_run && !export_exists(folder_in_use(capture, copy))
               ? error_new(EIO, "msprof exported nothing from %s", capture->cann)
               : NULL;
}

static opscope_error *no_msprof(const struct ascend *capture) {
    return error_new(ENOENT,
                     "%s needs CANN's msprof, which is not on PATH; source CANN's set_env.sh, or "
                     "use --cann=native",
                     capture->cann);
}

static opscope_error *decode_natively(struct ascend *capture) {
    /* The decoder has a builder of its own, and a model is built by one at a time. */
    builder_finish(&capture->builder);
    opscope_error *error = cann_decode(capture->cann, capture->options, capture->model);
    capture->builder = builder_start(capture->model);
    if (!error)
        set_decoder_name(capture, "native");
    return error;
}

static opscope_error *decode_with_msprof(struct ascend *capture) {
    CLEANUP(raw_copy_free) struct raw_copy copy = {0};
    bool has_run;
    RETURN_IF_ERROR(run_msprof(capture, !export_exists(capture->cann), &copy, &has_run));
    RETURN_IF_ERROR(has_run ? export_read(capture, folder_in_use(capture, &copy))
                            : no_msprof(capture));
    set_decoder_name(capture, "msprof");
    return NULL;
}

/* The result is the vendor's. With no msprof here, an earlier export speaks for it. */
static opscope_error *decode_and_check(struct ascend *capture) {
    CLEANUP(raw_copy_free) struct raw_copy copy = {0};
    bool has_run;
    capture->model->run.exports |= capture->model->run.exports ? OPSCOPE_TABLES_TEXT : 0;
    RETURN_IF_ERROR(run_msprof(capture, false, &copy, &has_run));
    const char *exported = has_run ? copy.folder : capture->cann;
    RETURN_IF_ERROR(export_exists(exported) ? check_against_export(capture, exported)
                                            : no_msprof(capture));
    RETURN_IF_ERROR(export_read(capture, exported));
    set_decoder_name(capture, has_run ? "msprof" : "export");
    return NULL;
}

/* Results that came from an export outlive it, and hold more than the native decoder reads. */
static bool has_exported_results(const struct ascend *capture) {
    const char *decoder = capture->earlier.decoder;
    if (capture->earlier.is_stated && (!*decoder || strcmp(decoder, "native") == 0))
        return false;
    return ascend_has_entry(capture->results, "analysis.db", "") ||
           (capture->results && folder_has(capture->results, "kernel_details.csv"));
}

/* With the device's side, as the table of kernels shows. */
static bool has_whole_view(const struct ascend *capture) {
    AUTO_FREE char *view = ascend_find_first(capture->results, "trace_view.json", "");
    return view && ascend_results_have(capture, "kernel_details.csv") && !ascend_is_cut_off(view);
}

static opscope_error *decode_automatically(struct ascend *capture, bool *has_read) {
    if (export_exists(capture->cann)) {
        set_decoder_name(capture, "export");
        opscope_error *lack = has_whole_view(capture) ? export_check_events(capture->cann) : NULL;
        *has_read = !lack;
        return lack ? ascend_tolerate(capture, lack, "the earlier results are read instead")
                    : export_read(capture, capture->cann);
    }
    CLEANUP(raw_copy_free) struct raw_copy copy = {0};
    bool has_run;
    opscope_error *error = run_msprof(capture, true, &copy, &has_run);
    *has_read = has_run && !error;
    if (*has_read) {
        set_decoder_name(capture, "msprof");
        return export_read(capture, folder_in_use(capture, &copy));
    }
    bool has_results = has_exported_results(capture), has_raw = cann_has_raw_data(capture->cann);
    RETURN_IF_ERROR(ascend_tolerate(capture, error,
                                    has_results ? "the earlier results are read instead"
                                    : has_raw   ? "the native decoder is used instead"
                                                : "the device's data is missing"));
    if (has_results)
        set_decoder_name(capture, "export");
    if (has_results || !has_raw)
        return NULL;
    error = decode_natively(capture);
    *has_read = !error;
    return ascend_tolerate(capture, error, "the device's data is missing");
}

static opscope_error *decode(struct ascend *capture, bool *has_read) {
    uint32_t choice = capture->options->cann;
    const char *preset = getenv("OPSCOPE_CANN");
    if (choice == OPSCOPE_CANN_DEFAULT)
        RETURN_IF_ERROR(opscope_cann_from_name(preset && *preset ? preset : "auto", &choice));
    *has_read = true;
    if (choice == OPSCOPE_CANN_AUTO)
        return decode_automatically(capture, has_read);
    if (choice > OPSCOPE_CANN_CHECK)
        return error_new(EINVAL, "the option cann is %u, which is no opscope_cann", choice);
    if (!cann_has_raw_data(capture->cann))
        return error_new(ENOENT, "%s has no raw data to decode; --cann=auto reads what it has",
                         capture->cann);
    return choice == OPSCOPE_CANN_NATIVE   ? decode_natively(capture)
           : choice == OPSCOPE_CANN_MSPROF ? decode_with_msprof(capture)
                                           : decode_and_check(capture);
}

/* Another run must not read an export that msprof is still writing, or write one beside it. */
opscope_error *ascend_decode(struct ascend *capture, bool *has_read) {
    const struct opscope_progress *progress = &capture->options->progress;
    int lock;
    RETURN_IF_ERROR(folder_lock(capture->cann, LOCK_TO_READ, progress, &lock));
    if (!export_exists(capture->cann) && msprof_is_on_path()) {
        folder_unlock(lock);
        RETURN_IF_ERROR(folder_lock(capture->cann, LOCK_TO_WRITE, progress, &lock));
    }
    opscope_error *error = decode(capture, has_read);
    folder_unlock(lock);
    return error;
}

opscope_error *opscope_cann_from_name(const char *name, uint32_t *cann) {
    static const char *const names[] = {"auto", "native", "msprof", "check"};
    for (uint32_t at = 0; at < COUNT_OF(names); at++) {
        if (strcmp(name, names[at]) == 0) {
            *cann = OPSCOPE_CANN_AUTO + at;
            return NULL;
        }
    }
    return error_new(
        EINVAL, "'%s' names no decoder of CANN data; give auto, native, msprof or check", name);
}
