// What the library needs to know about threads and time, as a guest in another's process.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define THREAD_FOREVER UINT64_MAX

// The thread blocks signals, so that the program's handlers do not run on it, except those of a bad
// address in the program's memory: blocked, they would end the process past any handler.
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
// A thread of the library's own says so, and is then never interrupted by the program.
void thread_claim(void);
bool thread_is_claimed(void);

void thread_await(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns);
struct timespec thread_timespec(uint64_t ns);

unsigned thread_cores(void);  // that this thread may run on
uint64_t thread_now_ns(void); // monotonic
