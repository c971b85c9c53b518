/* Records the seeds that only C can make, into the working folder. */
#include "../c/every_kind.h"
#include "vendor_records.h"

#include "record/device.h"

#include <opscope/opscope.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void check(opscope_error *error) {
    if (!error)
        return;
    fprintf(stderr, "%s\n", opscope_error_message(error));
    exit(1);
}

static void *end_range(void *range) {
    record_every_kind(3);
    opscope_range_end(*(opscope_range *)range);
    return NULL;
}

static void record_device(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    uint64_t now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    struct device_stream *stream = device_stream_lock();
    for (unsigned kind = 0; kind <= TASK_KIND_MASK; kind++) {
        struct device_span span = {now + kind, now + 2000, kind + 1};
        device_write_call(stream, &(struct device_call){span, (uint32_t)gettid(), API_CALL_LAUNCH,
                                                        "launch", "node"});
        device_write_task(stream,
                          &(struct device_task){span, 0, kind, kind | (0x7f & ~TASK_KIND_MASK),
                                                "kernel", "AI_CORE", .group = "all"});
        device_write_mark(stream, &(struct device_mark){now + kind, 1, kind, .message = "mark"});
    }
    device_write_loss(stream, 2);
    device_stream_unlock(stream);
}

static void record_activities(void) {
    static const char *const categories[] = {"cuda_runtime", "kernel", "gpu_memcpy", "overhead"};
    opscope_record_proxy(7);
    for (uint32_t state = 0; state <= OPSCOPE_COLLECTOR_FAILED; state++) {
        uint64_t now = opscope_record_moment();
        opscope_record_collector_state(state, now);
        opscope_record_activity(&(struct opscope_activity){
            sizeof(struct opscope_activity), categories[state % 4], "cudaLaunchKernel",
            "{\"grid\": [1, 2, 3], \"bytes\": 4, \"stream\": 7}", now, now + 2000, 9, 0, 7});
    }
}

static void record_job(void) {
    struct opscope_run_info run = {sizeof run, "npu", true, true, .world_size = 2};
    opscope_record_run(&run);
    opscope_record_problem("a problem");
    opscope_record_companion("trace.json");
    opscope_range range = opscope_range_begin("ended elsewhere");
    record_device();
    record_activities();
    for (int round = 0; round < 3; round++)
        record_every_kind(round);
    for (uint32_t kind = 0; kind <= OPSCOPE_MARK_END; kind++)
        opscope_record_mark(
            &(struct opscope_mark_info){sizeof(struct opscope_mark_info), kind, 1, "mark", "ours",
                                        .is_forwarded = kind == OPSCOPE_MARK_START});
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &range);
    pthread_join(thread, NULL);
    opscope_range_begin("left open");
    struct opscope_frame_info frame = {sizeof frame, .name = "waiting"};
    opscope_call_enter(opscope_frame_define(&frame), true);
}

int main(void) {
    struct buffer sample = {0};
    add_cupti_sample(&sample);
    FILE *file = fopen("records.cupti", "w");
    fwrite(buffer_text(&sample).bytes, 1, sample.length, file);
    fclose(file);

    struct opscope_record_options options = {sizeof options, .folder = "finished"};
    check(opscope_record_start(&options));
    record_job();
    check(opscope_record_stop());

    options.folder = "ring";
    options.ring_bytes = OPSCOPE_LEAST_RING_BYTES;
    check(opscope_record_start(&options));
    record_job();
    for (int round = 0; round < 10000; round++)
        record_every_kind(round % 4 + 1);
    char ring[64];
    snprintf(ring, sizeof ring, "ring/%d" CAPTURE_SUFFIX, getpid());
    struct opscope_save_options save = {sizeof save, opscope_record_moment(), .key = "reason",
                                        .json = "1"};
    check(opscope_ring_save(ring, "saved/1" CAPTURE_SUFFIX, &save));
    _exit(0); /* like a job that dies */
}
