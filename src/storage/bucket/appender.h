/* An object cannot grow, so a log is read and written back, if nobody else has changed it. Lines
 * that may wait are held back for long enough that this takes a small part of the time, however
 * long the log is.
 */
#pragma once

#include "storage/storage.h"

struct appender *appender_create(struct storage *storage, struct error *err);

/* Writes what is still held. Accepts NULL. */
void appender_destroy(struct appender *self);

bool appender_add(struct appender *self, const char *name, const char *text, unsigned flags,
                  struct error *err);
void appender_write_due(struct appender *self);
