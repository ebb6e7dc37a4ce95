#include "relay.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/event.h"
#include "base/json.h"
#include "base/text.h"

/* On a terminal, the view stands in for routine lines and for waits. */
static bool is_needless(const struct relay *relay, enum event_type type)
{
    if (relay->name)
        return event_traits[type].tone == TONE_PLAIN;
    return type == EVENT_WAITING || type == EVENT_STOPPED ||
           (event_traits[type].kind != NEWS && terminal_is_live());
}

/* Every worker finds the same data, and often the same fault. */
static bool is_repeat(struct relay *relay, const char *text)
{
    if (strstr(relay->already_said, text))
        return true;
    if (strlen(relay->already_said) + strlen(text) + 2 > sizeof relay->already_said)
        *relay->already_said = '\0';
    append_text(relay->already_said, sizeof relay->already_said, "%s\n", text);
    return false;
}

/* A line that is no event, such as the system's word on a crash, is shown as it is. */
static bool pass_on(struct relay *relay)
{
    json_t *event = json_loads(relay->line, 0, NULL);
    if (json_object_get(event, "launched_in")) {
        json_decref(relay->launched);
        relay->launched = event;
        return false;
    }
    const char *text = json_text_at(event, "text");
    enum event_type type = 0;
    while (type < EVENT_TYPES && strcmp(event_traits[type].name, json_text_at(event, "event")) != 0)
        type++;
    const bool shown =
        type == EVENT_TYPES || !(is_needless(relay, type) ||
                                 (event_traits[type].kind != ROUTINE && is_repeat(relay, text)));
    if (type == EVENT_TYPES)
        terminal_say(TONE_PLAIN, "%s%s%s", relay->name ? relay->name : "", relay->name ? ": " : "",
                     relay->line);
    else if (shown)
        terminal_say(event_traits[type].tone, "%s: %s",
                     relay->name ? relay->name : json_text_at(event, "speaker"), text);
    json_decref(event);
    return shown;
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
                shown |= *relay->line && pass_on(relay);
                *relay->line = '\0';
            }
        }
    }
    return shown;
}
