/* Some stores take If-None-Match and then let several writers win. That would fork a run. */
#pragma once

#include "storage/storage.h"

/* Races creates of one name against each other, and fails if more than one of them wins. */
bool race_creates(struct storage *storage, struct error *err);
