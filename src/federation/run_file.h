/* run.json as it is stored. Only this file knows of its older formats. */
#pragma once

#include "federation/names.h"

enum { RUN_FORMAT = 3 };

#define PLANNED_KEY "planned_epochs"

/* Gives it in today's format, whichever it has, and its rules. Its settings have every value, but
 * for those that an older run did not record: there a worker's own holds. */
json_t *run_file_read(struct storage *storage, unsigned *rules, struct error *err);

/* Writes it in today's format, with these rules. */
bool run_file_publish(struct storage *storage, json_t *file, unsigned rules, unsigned flags,
                      struct error *err);
