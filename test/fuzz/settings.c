/*
 * Settings: the text of a ucx.conf, or a NUL and then a name, a NUL and a value for
 * ucp_config_modify. Nothing is put into effect, since some settings name files to write.
 * What has been accepted must survive being copied, and being printed and read again.
 */
#include "support.h"

#include <sys/mman.h>
#include <ucp/core/context.h>
#include <uct/ib/ib_settings.h>
#include <uct/network.h>
#include <unistd.h>

static ucp_config_t *config;

static ucs_status_t read_text(ucs_config_t *values, const void *text, size_t length)
{
    int fd = memfd_create("ucx.conf", MFD_CLOEXEC);
    ucs_status_t status;
    char path[32];

    FUZZ_CHECK(write(fd, text, length) == (ssize_t)length);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    status = ucs_config_read_file(values, path);
    close(fd);
    return status;
}

static void check_round_trips(ucs_config_entry_t *entry)
{
    ucs_config_t alone = {entry, 1};
    ucs_config_t copy = {0};
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    ucs_config_print(&alone, stream, "a title", ~0U, NULL);
    FUZZ_CHECK(fclose(stream) == 0);
    FUZZ_CHECK(ucs_config_copy(&copy, &alone) == UCS_OK);
    FUZZ_CHECK(strcmp(copy.entries->text, entry->text) == 0);
    FUZZ_CHECK(ucs_config_set(&copy, entry->setting->name, "", "fuzz") == UCS_OK);
    FUZZ_CHECK(read_text(&copy, text, length) == UCS_OK);
    FUZZ_CHECK(strcmp(copy.entries->text, entry->text) == 0 ||
               (strchr(entry->text, '"') != NULL && strchr(entry->text, '\'') != NULL &&
                strcmp(copy.entries->text, entry->setting->default_text) == 0));
    free(text);
    ucs_config_cleanup(&copy);
}

/* Lists and blocks of addresses are kept as text, and parsed again by those who use them. */
static void use(const ucs_config_t *values)
{
    const uct_transport_t *found[UCT_MAX_TRANSPORTS + 1];

    for (size_t i = 0; uct_transports[i] != NULL; i++) {
        uct_transport_allowance(uct_transports[i], values);
    }
    uct_report_absent_transports(values);
    uct_listener_transports(values, found);
    uct_position_in(ucs_config_get(values, &uct_net_devices).text, "mlx5_0:1", "mlx5_0");
    uct_gpu_options_read(values);
    FUZZ_CHECK(ib_options_read(values).block.bits <= 128);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    if (size > 0 && data[0] == '\0') {
        char *name = fuzz_block(size + 1, (uct_bytes_t){data + 1, size - 1});

        ucp_config_modify(config, name, name + strlen(name) + 1);
        free(name);
    } else {
        read_text(&config->values, data, size);
    }
    for (size_t i = 0; i < config->values.count; i++) {
        ucs_config_entry_t *entry = &config->values.entries[i];

        if (strcmp(entry->text, entry->setting->default_text) != 0) {
            use(&config->values);
            check_round_trips(entry);
            FUZZ_CHECK(ucp_config_modify(config, entry->setting->name, "") == UCS_OK);
        }
    }
}

static void seed_value(const char *name, const char *value)
{
    char *text;
    int length = asprintf(&text, "%c%s%c%s", '\0', name, '\0', value);

    FUZZ_CHECK(length > 0);
    fuzz_seed(text, (size_t)length);
    free(text);
    length = asprintf(&text, "UCX_%s=%s\n", name, value);
    FUZZ_CHECK(length > 0);
    fuzz_seed(text, (size_t)length);
    free(text);
}

void fuzz_set_up(void)
{
    static const char by_hand[] = "\xef\xbb\xbf# mine\r\nexport UCX_TLS = '^rc,\\ud:aux' ; no\n"
                                  "ucx_log_fle=\"a #b\"\n[Fast]\nCPU model=x\nUCX_IB_SL=0x3\n";

    FUZZ_CHECK(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    for (size_t i = 0; i < config->values.count; i++) {
        const ucs_setting_t *setting = config->values.entries[i].setting;

        seed_value(setting->name, setting->default_text);
    }
    seed_value("IB_ADDR_RANGE", "10.1.0.0/16");
    seed_value("IB_ADDR_RANGE", "fd00::/8");
    seed_value("RNDV_THRESH", "intra:1.5k,inter:inf");
    seed_value("LOG_FILE", "\"it's #1.log\"");
    seed_value("TCP_PORT_RANGE", "4000-5000");
    fuzz_seed(by_hand, strlen(by_hand));
}
