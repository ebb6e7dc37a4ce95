/* Getting our ids' updates into the directory, and there again if they go missing. */
#pragma once

#include "federation/federation.h"

/* Whether this id has to train the round. Ask in id order: an update that the write-ahead log holds
 * is sent on the way. */
bool delivery_is_due(struct federation *federation, int64_t id, bool *due, struct error *err);

/* The update has been through the pipeline. It is borrowed until the round ends, to be sent again.
 */
bool delivery_submit(struct federation *federation, const struct update *update, struct error *err);

/* After a listing. An update of ours that is not there is in quarantine. Sets `*work` if the ids
 * have to be asked again. */
bool delivery_restore(struct federation *federation, bool *work, struct error *err);
