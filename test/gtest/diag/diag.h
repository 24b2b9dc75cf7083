// A pair of workers in a temporary folder, and their dumps.
#ifndef TEST_DIAG_H
#define TEST_DIAG_H

#include "../api/fixture.h"

#include <filesystem>
#include <fstream>
#include <json/json.h>
#include <ucp/api/ucpx.h>

namespace fs = std::filesystem;

inline std::string contents_of(const fs::path &path)
{
    std::ifstream file(path);

    return {std::istreambuf_iterator<char>(file), {}};
}

inline Json::Value parsed(const std::string &text)
{
    Json::CharReaderBuilder builder;
    std::istringstream stream(text);
    std::string errors;
    Json::Value value;

    Json::CharReaderBuilder::strictMode(&builder.settings_);
    if (!Json::parseFromStream(builder, stream, &value, &errors)) {
        throw std::runtime_error(errors + text);
    }
    return value;
}

// Those members of each item, as "a b; c d".
inline std::string listed(const Json::Value &items, const std::vector<std::string> &members)
{
    std::string text;

    for (const Json::Value &item : items) {
        text += text.empty() ? "" : ";";
        for (const std::string &member : members) {
            if (item.isMember(member)) {
                text += (text.empty() ? "" : " ") + item[member].asString();
            }
        }
    }
    return text;
}

constexpr unsigned KEPT_ID = 3;

// Sets a handler that keeps each message with KEPT_ID, and fetches none.
inline void keep_active_messages(const Peer &peer, std::vector<void *> *kept)
{
    ucp_am_handler_param_t handler{};

    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    handler.id = KEPT_ID;
    handler.flags = UCP_AM_FLAG_PERSISTENT_DATA;
    handler.arg = kept;
    handler.cb = [](void *list, const void *, size_t, void *data, size_t,
                    const ucp_am_recv_param_t *) {
        static_cast<std::vector<void *> *>(list)->push_back(data);
        return UCS_INPROGRESS;
    };
    require(ucp_worker_set_am_recv_handler(peer.worker, &handler));
}

class InFolder {
protected:
    InFolder()
    {
        std::string name = fs::temp_directory_path() / "tagwire-XXXXXX";

        folder = mkdtemp(name.data());
        fs::current_path(folder);
    }

    ~InFolder()
    {
        fs::current_path(start);
        fs::remove_all(folder);
    }

    static Json::Value dump_of(const Peer &peer)
    {
        require(ucpx_worker_dump(peer.worker, "asked.json"));
        return parsed(contents_of("asked.json"))["workers"][0];
    }

    const fs::path start = fs::current_path();
    fs::path folder;
};

#endif
