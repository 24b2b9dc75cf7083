#include <group/core/request.h>

const char *const tw_access_names[] = {"put",   "put_signal", "get",
                                       "quiet", "atomic",     "wait_signal"};

tw_phrase_t tw_request_text(const tw_request_t *request)
{
    bool is_send = request->kind == TW_REQUEST_SEND;

    switch (request->kind) {
    case TW_REQUEST_COLLECTIVE:
        return tw_signature_text(request->signature);
    case TW_REQUEST_SEND:
    case TW_REQUEST_RECEIVE:
        return tw_phrase(
            "%s(count=%zu, type=%s, %s %s, tag=%d)", is_send ? "send" : "receive",
            request->message.count, tw_types[request->message.type].name, is_send ? "to" : "from",
            request->message.peer == TW_ANY_RANK ? "any rank"
                                                 : tw_phrase("rank %d", request->message.peer).text,
            request->message.tag);
    case TW_REQUEST_SHRINK:
        return tw_phrase("shrink");
    default:
        return tw_phrase("%s", tw_access_names[request->access.kind]);
    }
}
