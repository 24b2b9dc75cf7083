/* Where stored messages get their memory, and when that goes back to the system. */
#ifndef UCP_PROTO_STORAGE_H
#define UCP_PROTO_STORAGE_H

#include <ucp/core/message.h>

void ucp_storage_init(ucp_worker_h worker);
void ucp_storage_cleanup(ucp_worker_h worker);

/* Memory for a stored message, or for what goes with one. NULL if there is none. */
void *ucp_storage_alloc(ucp_worker_h worker, size_t size);
void ucp_storage_free(ucp_worker_h worker, void *block);

/* Call these once a message has been added, and once one has been freed. */
void ucp_storage_note_growth(ucp_worker_h worker);
void ucp_storage_note_free(ucp_worker_h worker);

#endif
