#include "daemon_fixture.h"

struct daemon gemmd;
struct raw client;

void daemon_fixture_connect(struct daemon started)
{
    gemmd = started;
    client = raw_connect(&gemmd);
}

void daemon_fixture_stop(void)
{
    raw_check_service(&client);
    raw_close(&client);
    daemon_stop(&gemmd);
}
