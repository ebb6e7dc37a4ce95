#include "base/event.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"

const struct event_traits event_traits[EVENT_TYPES] = {
    [EVENT_DATA_FOUND] = {"data_found"},
    [EVENT_TRAINING_STARTED] = {"training_started", TONE_PLAIN, ROUTINE},
    [EVENT_RESUMED] = {"resumed"},
    [EVENT_PRIVACY] = {"privacy"},
    [EVENT_EPOCH_ENDED] = {"epoch_ended", TONE_PLAIN, ROUTINE},
    [EVENT_EVALUATED] = {"evaluated"},
    [EVENT_FROZEN] = {"frozen"},
    [EVENT_STOPPED_EARLY] = {"stopped_early"},
    [EVENT_ALREADY_FINISHED] = {"already_finished"},
    [EVENT_FINISHED] = {"finished"},
    [EVENT_WAITING] = {"waiting", TONE_PLAIN, PASSING},
    [EVENT_BLOCKED] = {"blocked", TONE_PLAIN, PASSING},
    [EVENT_AWAITING_LEASE] = {"awaiting_lease", TONE_WARNING},
    [EVENT_QUARANTINED] = {"quarantined", TONE_WARNING},
    [EVENT_ORPHANED] = {"orphaned", TONE_WARNING},
    [EVENT_RESENT] = {"resent", TONE_WARNING},
    [EVENT_ROLLED_BACK] = {"rolled_back", TONE_WARNING},
    [EVENT_ROUND_RESTARTED] = {"round_restarted", TONE_WARNING},
    [EVENT_STATE_LOST] = {"state_lost", TONE_WARNING},
    [EVENT_LEFT_OUT] = {"left_out", TONE_WARNING},
    [EVENT_OUTLIER] = {"outlier", TONE_WARNING},
    [EVENT_WARNING] = {"warning", TONE_WARNING},
    [EVENT_STOPPED] = {"stopped"},
    [EVENT_FAILED] = {"failed", TONE_ERROR},
};

void emit(struct event_sink sink, enum event_type type, const char *format, ...)
{
    char text[3072];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sink.handle(sink.context, (struct event){type, text});
}

void event_print(void *unused, struct event event)
{
    (void)unused;
    /* A terminal shows it in place of the progress bar, where it leaves no trail. */
    if (event_traits[event.type].kind == PASSING && terminal_is_live())
        terminal_draw(event.text);
    else
        terminal_say(event_traits[event.type].tone, "%s: %s", event.speaker, event.text);
}

void event_print_json(void *unused, struct event event)
{
    json_t *json =
        json_pack("{ss ss so ss*}", "event", event_traits[event.type].name, "speaker",
                  event.speaker, "text", json_safe_string(event.text), "file", event.file);
    char *line = json_dumps(json, 0);
    if (line)
        fprintf(stderr, "%s\n", line);
    else
        event_print(unused, event);
    free(line);
    json_decref(json);
}
