#include "store.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "descriptor.h"
#include "notice.h"

struct entry {
    char name[STORE_NAME_SIZE]; // empty unless the descriptor is in the store
    bool is_unclaimed;
};

static struct entry *entries; // by descriptor
static int entry_count;

static bool enter(int descriptor, const char *name, bool is_unclaimed)
{
    if (descriptor >= entry_count) {
        int count = 2 * descriptor;
        struct entry *larger = reallocarray(entries, (size_t)count, sizeof *entries);
        if (!larger)
            return false;
        memset(larger + entry_count, 0, (size_t)(count - entry_count) * sizeof *larger);
        entries = larger;
        entry_count = count;
    }
    snprintf(entries[descriptor].name, STORE_NAME_SIZE, "%s", *name ? name : "unknown");
    entries[descriptor].is_unclaimed = is_unclaimed;
    return true;
}

void store_open(void)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(1, &names);
    for (int i = 0; i < count; i++) {
        enter(SD_LISTEN_FDS_START + i, names[i], true);
        free(names[i]);
    }
    free(names);
}

int store_take(const char *name)
{
    for (int descriptor = 0; descriptor < entry_count; descriptor++) {
        struct entry *entry = &entries[descriptor];
        if (entry->is_unclaimed && (name ? strcmp(entry->name, name) == 0
                                         : sd_is_socket(descriptor, AF_UNSPEC, 0, -1) > 0)) {
            entry->is_unclaimed = false;
            return descriptor;
        }
    }
    return -1;
}

void store_discard_unclaimed(void)
{
    for (int descriptor = 0; descriptor < entry_count; descriptor++) {
        if (!entries[descriptor].is_unclaimed)
            continue;
        store_drop(descriptor);
        descriptor_discard(descriptor, NULL, 0);
    }
}

// Polled, a driver's descriptor may show an error, and systemd would close it.
bool store_keep(int descriptor, const char *name, bool lasting, struct error *error)
{
    char text[2 * STORE_NAME_SIZE];
    if (!enter(descriptor, name, false))
        return error_from_errno(error, "cannot keep track of another descriptor");
    snprintf(text, sizeof text, "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    if (lasting)
        notice_send_surely(text, descriptor);
    return true;
}

void store_drop(int descriptor)
{
    char text[2 * STORE_NAME_SIZE];
    snprintf(text, sizeof text, "FDSTOREREMOVE=1\nFDNAME=%s", entries[descriptor].name);
    notice_send_surely(text, -1);
    entries[descriptor] = (struct entry){0};
}

const char *store_name(int descriptor)
{
    return entries[descriptor].name;
}

unsigned store_count(void)
{
    unsigned count = 0;
    for (int descriptor = 0; descriptor < entry_count; descriptor++)
        count += entries[descriptor].name[0] != '\0';
    return count;
}

// They move down in their order, so none lands on one that is yet to move.
bool store_hand_over(void)
{
    char *names = calloc((size_t)entry_count + 1, STORE_NAME_SIZE), *end = names;
    int next = SD_LISTEN_FDS_START;
    bool moved = names != NULL;
    for (int descriptor = 0; descriptor < entry_count && moved; descriptor++) {
        if (!*entries[descriptor].name)
            continue;
        end += sprintf(end, "%s%s", end > names ? ":" : "", entries[descriptor].name);
        moved = dup2(descriptor, next) >= 0 && fcntl(next++, F_SETFD, 0) == 0;
    }
    char count[16], pid[16];
    snprintf(count, sizeof count, "%d", next - SD_LISTEN_FDS_START);
    snprintf(pid, sizeof pid, "%d", getpid());
    moved = moved && setenv("LISTEN_FDNAMES", names, 1) == 0 &&
            setenv("LISTEN_FDS", count, 1) == 0 && setenv("LISTEN_PID", pid, 1) == 0;
    free(names);
    return moved;
}
