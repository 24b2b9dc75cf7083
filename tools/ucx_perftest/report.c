/* The output. Lines that are not results begin with '#'. */
#include "perftest.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

long resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[128] = "";

    if (file != NULL) {
        line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
        fclose(file);
    }
    return strtol(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

void report_setup(const peer_t *peer, double seconds, long resident)
{
    ucp_transport_entry_t first = peer_transport(peer);
    Dl_info library = {.dli_fname = "unknown"};

    dladdr(ucp_get_version_string(), &library);
    printf("# %s over %s/%s\n", tests[peer->plan.test].name, first.transport_name,
           first.device_name);
    printf("# library: %s\n", library.dli_fname);
    printf("# start-up: %.2f ms, %.2f MiB\n", seconds * 1e3, (double)resident / (1 << 20));
}

void report_copies(size_t size, copy_rates_t rates)
{
    printf("# plain copies of %zu bytes, MB/s: device to device %.1f, device to host %.1f, "
           "host to device %.1f\n",
           size, rates.within_device / 1e6, rates.to_host / 1e6, rates.to_device / 1e6);
}

void report_heading(format_t format)
{
    if (format == FORMAT_CSV) {
        puts("stage,bytes,iterations,p50_us,p90_us,p99_us,mean_us,mb_per_s,messages_per_s");
    } else {
        printf("# %-7s %10s %11s %10s %10s %10s %10s %10s %11s\n", "", "bytes", "iterations",
               "p50 us", "p90 us", "p99 us", "mean us", "MB/s", "messages/s");
    }
}

void report_row(format_t format, const char *stage, const job_t *done, samples_t *samples)
{
    size_t count;
    const double *sorted = samples_sort(samples, &count);
    double mean = samples->sum / (double)done->iterations;

    printf(format == FORMAT_CSV ? "%s,%" PRIu64 ",%" PRIu64 ",%.4f,%.4f,%.4f,%.4f,%.2f,%.0f\n"
                                : "%-9s %10" PRIu64 " %11" PRIu64
                                  " %10.3f %10.3f %10.3f %10.3f %10.1f %11.0f\n",
           stage, done->size, done->iterations, sorted[count / 2] * 1e6,
           sorted[count * 9 / 10] * 1e6, sorted[count * 99 / 100] * 1e6, mean * 1e6,
           (double)done->size / mean / 1e6, 1 / mean);
    report_flush();
}

void report_flush(void)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fail("cannot write the results");
    }
}
