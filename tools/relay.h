/* Passes on the events of the launcher's workers, without the repeats. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Starts as {0}. */
struct relay {
    const char *name; /* If not NULL, only troubles are shown, under this name. */
    json_t *launched; /* The latest word from tell_launcher(), for the taking; or NULL. */
    char line[8192], already_said[8192];
};

/* Reads whatever has arrived, after waiting so long for some. True if anything was shown. */
bool relay_read(struct relay *relay, int source, int timeout_ms);
