#include "job.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "errors.h"
#include "signals.h"

// A wait is a series of short ones, with signals handled in between: a handler may use the job.
static const double SLICE_S = 0.02;

static PyTypeObject *job_type;
static unsigned forks;

static void count_fork(void)
{
    forks++;
}

struct job *job_create(struct connection *connection)
{
    struct job *job = (struct job *)PyType_GenericAlloc(job_type, 0);
    if (!job)
        return NULL;
    operands_begin(&job->operands, connection);
    job->forks = forks;
    job->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    job->code = GEMMD_UNAVAILABLE;
    return job;
}

// Ending

// In a forked child the lock may be held by a thread that is not there.
static bool is_live(const struct job *job)
{
    return !job->is_done && job->forks == forks;
}

static void release_handle(struct job *job, bool is_done)
{
    pthread_rwlock_wrlock(&job->lock);
    if (job->handle && is_done) {
        gemmd_code code = gemmd_finish(job->handle, NULL);
        job->message = code == GEMMD_OK ? NULL : strdup(gemmd_last_error());
        job->code = code;
    } else if (job->handle) {
        gemmd_abandon(job->handle);
        job->message = strdup("the job was cancelled");
        job->code = GEMMD_CANCELLED;
    }
    job->handle = NULL;
    pthread_rwlock_unlock(&job->lock);
}

static bool end_within(struct job *job, int timeout_ms, bool abandons)
{
    if (is_live(job)) {
        PyThreadState *thread = PyEval_SaveThread();
        signals_defer(true);
        pthread_rwlock_rdlock(&job->lock);
        bool is_done = !job->handle || gemmd_wait(job->handle, timeout_ms);
        pthread_rwlock_unlock(&job->lock);
        if (is_done || abandons)
            release_handle(job, is_done);
        signals_defer(false);
        PyEval_RestoreThread(thread);
        if (!is_done && !abandons)
            return false;
    }
    if (!job->is_done) {
        job->is_done = true;
        operands_release(&job->operands);
    }
    return true;
}

bool job_poll(struct job *job)
{
    return end_within(job, 0, false);
}

void job_abandon(struct job *job)
{
    end_within(job, 0, true);
}

void job_cancel(struct job *job)
{
    if (!is_live(job))
        return;
    PyThreadState *thread = PyEval_SaveThread();
    signals_defer(true);
    pthread_rwlock_rdlock(&job->lock);
    gemmd_cancel(job->handle);
    pthread_rwlock_unlock(&job->lock);
    signals_defer(false);
    PyEval_RestoreThread(thread);
}

// Waiting

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int job_deadline(PyObject *timeout, void *deadline)
{
    *(double *)deadline = timeout == Py_None ? INFINITY : now() + PyFloat_AsDouble(timeout);
    return !PyErr_Occurred();
}

bool job_await(struct job *job, double deadline)
{
    for (;;) {
        double left = fmax(deadline - now(), 0);
        if (end_within(job, (int)ceil(fmin(left, SLICE_S) * 1e3), false) || left == 0)
            return true;
        if (PyErr_CheckSignals() < 0)
            return false;
    }
}

// The type

static void destroy(struct job *job)
{
    job_abandon(job);
    free(job->message);
    module_free_object((PyObject *)job);
}

static PyObject *wait_for(struct job *job, PyObject *timeout)
{
    double deadline;
    bool has_waited = job_deadline(timeout, &deadline) && job_await(job, deadline);
    return has_waited ? PyBool_FromLong(job->is_done) : NULL;
}

static PyObject *cancel(struct job *job, PyObject *Py_UNUSED(nothing))
{
    job_cancel(job);
    return Py_NewRef(Py_None);
}

static PyObject *abandon(struct job *job, PyObject *Py_UNUSED(nothing))
{
    job_abandon(job);
    return Py_NewRef(Py_None);
}

static PyObject *error(struct job *job, PyObject *Py_UNUSED(nothing))
{
    if (!job->is_done || job->code == GEMMD_OK)
        return Py_NewRef(Py_None);
    if (job->message)
        return errors_make(job->code, job->message);
    return errors_make(job->code, job->forks == forks ? "the job failed"
                                                      : "the job was submitted before a fork");
}

static PyObject *serial(struct job *job, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLongLong(job->serial);
}

bool job_init(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"wait", MODULE_METHOD(wait_for), METH_O, NULL},
        {"cancel", MODULE_METHOD(cancel), METH_NOARGS, NULL},
        {"abandon", MODULE_METHOD(abandon), METH_NOARGS, NULL},
        {"error", MODULE_METHOD(error), METH_NOARGS, NULL},
        {"serial", MODULE_METHOD(serial), METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {"gemmd._library.Job", sizeof(struct job), 0, MODULE_TYPE_FLAGS,
                               slots};
    pthread_atfork(NULL, NULL, count_fork);
    job_type = module_add_type(module, &spec);
    return job_type != NULL;
}
