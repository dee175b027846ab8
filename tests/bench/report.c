#include "report.h"

#include <string.h>

struct report report_begin(bool json)
{
    struct report report = {.table = json ? stderr : stdout, .json = json ? stdout : NULL};
    if (json)
        fputs("[", report.json);
    return report;
}

static double speed_up(const struct row *row)
{
    for (unsigned i = 0; row->judge && i < row->peer_count; i++) {
        if (strcmp(row->peers[i].name, row->judge) == 0)
            return row->peers[i].microseconds / row->microseconds;
    }
    return 0;
}

static bool is_miss(const struct row *row)
{
    return row->must > 0 && !(speed_up(row) >= row->must);
}

static const char *verdict(const struct row *row)
{
    if (row->must == 0)
        return "-";
    if (is_miss(row))
        return "MISS";
    return row->aim > 0 && speed_up(row) >= row->aim ? "aim" : "must";
}

static void print_ratio(FILE *table, double ratio)
{
    if (ratio > 0)
        fprintf(table, " %6.2f", ratio);
    else
        fprintf(table, " %6s", "-");
}

static void print_line(const struct report *report, const struct row *row)
{
    FILE *table = report->table;
    if (report->rows == 0)
        fprintf(table, "%-26s %-15s %9s %8s %4s %6s %-7s %s\n", "case", "route", "gemmd us",
                "speed-up", "must", "aim", "verdict", "peers, us");
    fprintf(table, "%-26s %-15s %9.1f", row->name, row->route, row->microseconds);
    print_ratio(table, speed_up(row));
    print_ratio(table, row->must);
    print_ratio(table, row->aim);
    fprintf(table, " %-7s", verdict(row));
    for (unsigned i = 0; i < row->peer_count; i++)
        fprintf(table, "%s %s %.1f", i > 0 ? "," : "", row->peers[i].name,
                row->peers[i].microseconds);
    fprintf(table, "%s\n", row->remark ? row->remark : "");
    fflush(table);
}

static void print_object(const struct report *report, const struct row *row)
{
    json_t *peers = json_object();
    for (unsigned i = 0; i < row->peer_count; i++)
        json_object_set_new(peers, row->peers[i].name, json_real(row->peers[i].microseconds));
    json_t *object = json_pack("{ss ss sf so ss}", "suite", row->suite, "case", row->name,
                               "gemmd_us", row->microseconds, "peers", peers, "route", row->route);
    if (row->details)
        json_object_update(object, row->details);
    fputs(report->rows > 0 ? ",\n" : "\n", report->json);
    json_dumpf(object, report->json, JSON_REAL_PRECISION(6));
    fflush(report->json);
    json_decref(object);
}

void report_add(struct report *report, const struct row *row)
{
    print_line(report, row);
    if (report->json)
        print_object(report, row);
    json_decref(row->details);
    report->rows++;
    report->misses += is_miss(row);
}

void report_failure(struct report *report, const char *name, const char *why)
{
    fprintf(stderr, "gemmd-bench: %s: %s\n", name, why);
    report->failures++;
}

void report_end(struct report *report)
{
    if (report->json)
        fputs("\n]\n", report->json);
    if (report->rows > 0)
        fprintf(report->table, "%u rows, %u below their must, %u failures\n", report->rows,
                report->misses, report->failures);
}
