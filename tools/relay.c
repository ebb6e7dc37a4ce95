#include "relay.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/terminal.h"
#include "base/text.h"

static const char *without_speaker(const char *line)
{
    return starts_with(line, "worker") && strstr(line, ": ") ? strstr(line, ": ") + 2 : line;
}

/* On a terminal, the view stands in for the routine lines. If a worker's wording changes, the worst
 * that happens is that more is shown. */
static bool pass_on(struct relay *relay)
{
    const char *text = without_speaker(relay->line);
    const bool routine = starts_with(text, "id ") || starts_with(text, "training ") ||
                         (starts_with(text, "epoch ") && !strstr(text, "combined"));
    const bool needless = (starts_with(text, "waiting for ") &&
                           (terminal_is_live() || !strstr(text, "not running"))) ||
                          strstr(text, "stopped on request") || strstr(relay->already_said, text);
    if (needless || (routine && terminal_is_live()))
        return false;
    terminal_say(starts_with(relay->line, "fedavg_worker: ") ? TONE_ERROR : TONE_PLAIN, "%s",
                 relay->line);
    if (strlen(relay->already_said) + strlen(text) + 2 > sizeof relay->already_said)
        *relay->already_said = '\0';
    if (!routine)
        append_text(relay->already_said, sizeof relay->already_said, "%s\n", text);
    return true;
}

bool relay_read(struct relay *relay, int source, int timeout_ms)
{
    char buffer[4096];
    bool shown = false;
    for (; poll(&(struct pollfd){source, POLLIN}, 1, timeout_ms) > 0; timeout_ms = 0) {
        const ssize_t size = read(source, buffer, sizeof buffer);
        if (size <= 0)
            break;
        for (ssize_t i = 0; i < size; i++) {
            if (buffer[i] != '\n') {
                append_text(relay->line, sizeof relay->line, "%c", buffer[i]);
            } else {
                shown |= pass_on(relay);
                *relay->line = '\0';
            }
        }
    }
    return shown;
}
