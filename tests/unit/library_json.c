#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "lib/json.h"
#include "protocol/reply.h"
#include "protocol/unpack.h"

Test(json, a_report_keeps_its_values_and_their_types, .timeout = 60)
{
    struct frame_writer writer = {0};
    struct report report;
    reply_begin_report(&writer, 1, &report);
    pack_string(&report.map, "te\"xt", "a\\b\nö");
    struct pack values = pack_array(&report.map, "values");
    pack_uint(&values, NULL, UINT64_MAX);
    pack_int(&values, NULL, -3);
    pack_double(&values, NULL, 2);
    pack_double(&values, NULL, 0.1);
    pack_double(&values, NULL, 0.1 + 0.2);
    pack_double(&values, NULL, NAN);
    pack_bool(&values, NULL, true);
    struct pack empty = pack_map(&values, NULL);
    pack_close(&empty);
    pack_close(&values);
    struct error error;
    cr_assert(reply_end_report(&report, &error));

    struct unpacker *unpacker = unpack_create();
    struct frame frame = {writer.bytes + FRAME_HEADER_SIZE, writer.end - FRAME_HEADER_SIZE, false};
    struct reply reply;
    cr_assert(reply_decode(unpacker, &frame, &reply, NULL, &error));
    char *text = json_from_msgpack(reply.report);
    cr_assert_str_eq(text, "{\"te\\\"xt\":\"a\\\\b\\u000aö\",\"values\":[18446744073709551615,-3,"
                           "2.0,0.1,0.30000000000000004,null,true,{}]}");
    free(text);
    unpack_destroy(unpacker);
    frame_writer_destroy(&writer);
}
