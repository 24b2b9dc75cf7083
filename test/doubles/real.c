#include "real.h"

#include "support.h"

#include <dlfcn.h>

struct real_verbs real;

/* By version, since libibverbs also exports most of these names with an older layout. */
static void *next_symbol(const char *name, const char *version)
{
    void *symbol = dlvsym(RTLD_NEXT, name, version);

    if (symbol == NULL) {
        refuse("%s not found: the double must be loaded before libibverbs", name);
    }
    return symbol;
}

__attribute__((constructor)) static void find_real_verbs(void)
{
    real.open_device = next_symbol("ibv_open_device", "IBVERBS_1.1");
    real.query_device = next_symbol("ibv_query_device", "IBVERBS_1.1");
    real.get_async_event = next_symbol("ibv_get_async_event", "IBVERBS_1.1");
    real.ack_async_event = next_symbol("ibv_ack_async_event", "IBVERBS_1.1");
    real.query_port = next_symbol("ibv_query_port", "IBVERBS_1.1");
    real.reg_mr_iova2 = next_symbol("ibv_reg_mr_iova2", "IBVERBS_1.8");
    real.dereg_mr = next_symbol("ibv_dereg_mr", "IBVERBS_1.1");
    real.create_ah = next_symbol("ibv_create_ah", "IBVERBS_1.1");
    real.destroy_ah = next_symbol("ibv_destroy_ah", "IBVERBS_1.1");
    real.create_cq = next_symbol("ibv_create_cq", "IBVERBS_1.1");
    real.destroy_cq = next_symbol("ibv_destroy_cq", "IBVERBS_1.1");
    real.create_srq = next_symbol("ibv_create_srq", "IBVERBS_1.1");
    real.destroy_srq = next_symbol("ibv_destroy_srq", "IBVERBS_1.1");
    real.create_qp = next_symbol("ibv_create_qp", "IBVERBS_1.1");
    real.modify_qp = next_symbol("ibv_modify_qp", "IBVERBS_1.1");
    real.query_qp = next_symbol("ibv_query_qp", "IBVERBS_1.1");
    real.destroy_qp = next_symbol("ibv_destroy_qp", "IBVERBS_1.1");
}
