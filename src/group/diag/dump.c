/* The "groups" of docs/dump-format.md. */
#include <group/diag/diag.h>

#include <group/core/recorder.h>
#include <ucs/debug/json.h>
#include <ucs/sys/sys.h>

enum { LONGEST_LIST = 1024 };

static void print_ranks(ucs_json_t *json, const char *name, const int *ranks, int count)
{
    ucs_json_open(json, name, '[');
    for (int i = 0; i < count && i < LONGEST_LIST; i++) {
        ucs_json_count(json, NULL, ranks[i]);
    }
    ucs_json_close(json, ']');
}

static void print_members(ucs_json_t *json, const tw_group_t *group)
{
    ucs_json_open(json, "members", '[');
    for (int rank = 0; rank < group->size && rank < LONGEST_LIST; rank++) {
        const tw_peer_t *peer = tw_group_peer(group, rank);
        const char *name = peer->identity.name;
        bool has_left = group->members[rank].has_left || peer->state == TW_PEER_CLOSED;

        ucs_json_open(json, NULL, '{');
        ucs_json_text(json, "name", tw_phrase("%.*s", (int)sizeof(peer->identity.name), name).text);
        if (has_left || peer->state == TW_PEER_DEAD) {
            ucs_json_text(json, "gone", has_left ? "left" : "dead");
        }
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

static void print_fault(ucs_json_t *json, const tw_fault_t *fault)
{
    if (fault->status != UCS_OK) {
        ucs_json_open(json, "fault", '{');
        ucs_json_text(json, "kind", tw_fault_names[tw_fault_kind(fault->status)]);
        ucs_json_text(json, "text", fault->reason.text);
        print_ranks(json, "ranks", fault->ranks, fault->rank_count);
        ucs_json_close(json, '}');
    }
}

static void print_request(ucs_json_t *json, const tw_request_t *request)
{
    static const char *const kinds[] = {
        [TW_REQUEST_COLLECTIVE] = "collective", [TW_REQUEST_SEND] = "send",
        [TW_REQUEST_RECEIVE] = "receive",       [TW_REQUEST_ACCESS] = "access",
        [TW_REQUEST_SIGNAL] = "signal",         [TW_REQUEST_SHRINK] = "shrink"};
    const tw_group_t *group = request->group;
    int ranks[LONGEST_LIST];

    ucs_json_open(json, NULL, '{');
    ucs_json_text(json, "kind", kinds[request->kind]);
    ucs_json_text(json, "call", tw_request_text(request).text);
    if (request->kind == TW_REQUEST_COLLECTIVE) {
        ucs_json_count(json, "number", request->number);
    }
    if (request == tw_group_first(group) && group->run.state == TW_RUN_ACTING) {
        ucs_json_text(json, "algorithm", group->run.plan->algorithm->name);
    }
    ucs_json_flag(json, "blocks", request->is_waited_for);
    if (tw_request_has_begun(request)) {
        ucs_json_seconds(json, "age", request->since != 0 ? ucs_now() - request->since : 0);
        print_ranks(json, "awaits", ranks, tw_request_awaited(request, ranks, LONGEST_LIST));
    }
    ucs_json_close(json, '}');
}

static void print_requests(ucs_json_t *json, ucs_list_t *requests)
{
    int listed = 0;

    ucs_list_for_each_entry (tw_request_t, request, requests, link) {
        if (listed++ == LONGEST_LIST) {
            break;
        }
        print_request(json, request);
    }
}

static void print_recent(ucs_json_t *json, const tw_group_t *group)
{
    const tw_history_t *history = &group->history;
    double to_calendar = ucs_calendar_now() - ucs_now();

    ucs_json_open(json, "recent", '[');
    for (uint64_t number = group->calls - ucs_min(group->calls, group->world->trace.size);
         number < group->calls; number++) {
        size_t index = number & history->mask;

        ucs_json_open(json, NULL, '{');
        ucs_json_count(json, "number", number);
        ucs_json_text(json, "call", tw_signature_text(history->calls[index]).text);
        if (group->world->trace.has_times) {
            const tw_call_details_t *details = &history->details[index];

            ucs_json_seconds(json, "time", details->start + to_calendar);
            if (details->end != 0) {
                ucs_json_seconds(json, "duration", details->end - details->start);
            }
        }
        if (group->world->trace.has_stacks) {
            ucs_json_stack(json, "stack", history->details[index].stack, TW_STACK_DEPTH);
        }
        ucs_json_close(json, '}');
    }
    ucs_json_close(json, ']');
}

static void print_group(ucs_json_t *json, tw_group_t *group)
{
    ucs_json_open(json, NULL, '{');
    ucs_json_hex(json, "id", group->id);
    ucs_json_count(json, "rank", group->rank);
    ucs_json_count(json, "size", group->size);
    ucs_json_count(json, "hosts", group->layout.host_count);
    ucs_json_count(json, "calls", group->calls);
    print_members(json, group);
    print_fault(json, &group->fault);
    ucs_json_open(json, "pending", '[');
    print_requests(json, &group->queue);
    print_requests(json, &group->others);
    ucs_json_close(json, ']');
    print_recent(json, group);
    ucs_json_close(json, '}');
}

void tw_dump_groups(void *world, FILE *stream)
{
    ucs_json_t json = {stream, false};

    ucs_list_for_each_entry (tw_group_t, group, &((tw_world_t *)world)->groups, link) {
        if (!group->fault.is_private && !group->is_destroyed) {
            print_group(&json, group);
        }
    }
}
