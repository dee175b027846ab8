#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "protocol/socket_path.h"

static struct socket_paths paths;
static struct error error;

TestSuite(socket_path, .timeout = 60);

Test(socket_path, a_named_path_comes_before_the_environment)
{
    setenv("GEMMD_SOCKET", "/from/environment", 1);
    cr_assert(socket_path_find("/given", &paths, &error) && paths.named && paths.count == 1);
    cr_assert_str_eq(paths.addresses[0].sun_path, "/given");
    cr_assert(socket_path_find(NULL, &paths, &error) && paths.named && paths.count == 1);
    cr_assert_str_eq(paths.addresses[0].sun_path, "/from/environment");
}

Test(socket_path, a_runtime_folder_counts_unless_everyone_can_write_there)
{
    char folder[] = "/tmp/gemmd-test-XXXXXX";
    cr_assert_not_null(mkdtemp(folder));
    unsetenv("GEMMD_SOCKET");
    setenv("XDG_RUNTIME_DIR", folder, 1);
    cr_expect(socket_path_find(NULL, &paths, &error) && !paths.named && paths.count == 2);
    cr_expect_str_eq(paths.addresses[0].sun_path + strlen(folder), "/gemmd/socket");
    cr_expect_str_eq(paths.addresses[1].sun_path, "/run/gemmd/socket");

    chmod(folder, 01777);
    cr_expect(socket_path_find(NULL, &paths, &error) && paths.count == 1);
    cr_expect_str_eq(paths.addresses[0].sun_path, "/run/gemmd/socket");
    rmdir(folder);
}

Test(socket_path, a_long_path_is_refused_and_not_cut)
{
    char path[109] = "";
    memset(path, 'x', 108);
    cr_assert(socket_path_find(path + 1, &paths, &error));
    cr_assert_not(socket_path_find(path, &paths, &error));
    cr_assert_eq(error.code, GEMMD_INVALID_ARGUMENT);
}
