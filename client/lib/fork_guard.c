#include "fork_guard.h"

#include <unistd.h>

#include "buffer.h"
#include "client.h"

static pthread_once_t registration = PTHREAD_ONCE_INIT;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, gemmd_client) clients;

static void forget(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static void before_fork(void)
{
    pthread_mutex_lock(&guard);
}

static void in_child(void)
{
    for (gemmd_client *client = LIST_FIRST(&clients); client; client = LIST_NEXT(client, link)) {
        client->forked = true;
        forget(&client->channel.socket);
        forget(&client->watcher);
        forget(&client->bell);
        for (gemmd_buffer *buffer = LIST_FIRST(&client->buffers); buffer;
             buffer = LIST_NEXT(buffer, link))
            forget(&buffer->descriptor);
    }
    fork_guard_leave();
}

static void register_handlers(void)
{
    pthread_atfork(before_fork, fork_guard_leave, in_child);
}

void fork_guard_enter(void)
{
    pthread_once(&registration, register_handlers);
    pthread_mutex_lock(&guard);
}

void fork_guard_leave(void)
{
    pthread_mutex_unlock(&guard);
}

void fork_guard_add(gemmd_client *client)
{
    LIST_INSERT_HEAD(&clients, client, link);
}

void fork_guard_remove(gemmd_client *client)
{
    LIST_REMOVE(client, link);
}
