#include "connection.h"

#include <pthread.h>
#include <stdlib.h>

// Never held during a call into libgemmd, which has locks of its own to take at a fork.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct connection *current;

static void connection_close(struct connection *connection)
{
    gemmd_disconnect(connection->client);
    free(connection);
}

static struct connection *connection_open(void)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection || gemmd_connect(NULL, &connection->client) != GEMMD_OK) {
        free(connection);
        return NULL;
    }
    uint32_t home = gemmd_home_device(connection->client);
    connection->has_gpu = strcmp(gemmd_device_name(connection->client, home), "cpu") != 0;
    return connection;
}

// Takes the current connection, which becomes `candidate` if there is none.
static struct connection *connection_take_current(struct connection *candidate)
{
    pthread_mutex_lock(&lock);
    if (!current)
        current = candidate;
    struct connection *connection = current;
    if (connection)
        connection->users++;
    pthread_mutex_unlock(&lock);
    return connection;
}

struct connection *connection_take(void)
{
    struct connection *connection = connection_take_current(NULL);
    if (connection)
        return connection;

    struct connection *opened = connection_open();
    connection = connection_take_current(opened);
    if (opened && opened != connection)
        connection_close(opened); // Another thread was quicker.
    return connection;
}

void connection_give_back(struct connection *connection, bool broken)
{
    pthread_mutex_lock(&lock);
    if (broken && connection == current)
        current = NULL;
    bool last = --connection->users == 0 && connection != current;
    pthread_mutex_unlock(&lock);
    if (last)
        connection_close(connection);
}

void connection_forget(void)
{
    pthread_mutex_init(&lock, NULL);
    current = NULL;
}
