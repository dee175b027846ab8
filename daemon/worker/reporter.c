#include "reporter.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol/frame.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct frame_writer writer;

void reporter_send(const struct worker_report *report, int descriptor)
{
    struct error error;
    pthread_mutex_lock(&lock);
    frame_writer_begin(&writer);
    frame_writer_append(&writer, report,
                        report->kind == REPORT_PROGRESS ? sizeof report->kind : sizeof *report);
    // gemmd would wait for a lost report, but it notices a worker's end.
    if (!frame_writer_end(&writer, descriptor, &error))
        _exit(EXIT_FAILURE);
    while (frame_writer_flush(&writer, WORKER_SOCKET, &error) == FRAME_AGAIN)
        poll(&(struct pollfd){.fd = WORKER_SOCKET, .events = POLLOUT}, 1, -1);
    pthread_mutex_unlock(&lock);
}

void reporter_fault(const struct error *error)
{
    reporter_send(&(struct worker_report){.kind = REPORT_FAULT, .error = *error}, -1);
    _exit(EXIT_FAILURE);
}
