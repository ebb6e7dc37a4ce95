#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/terminal.h"
#include "offline/exposure.h"
#include "results.h"
#include "site/agent.h"
#include "site/submit.h"
#include "site/terms.h"
#include "sweep_plan.h"

static bool init(const struct arguments *arguments, struct error *err)
{
    const char *dir = arguments->operands[1], *name = argument(arguments, "name");
    struct hex key;
    if (!name)
        return fail_usage(err, "init needs --name");
    if (!site_create(dir, name, &key, err))
        return false;
    print_line("%s %s", key.text, name);
    if (isatty(STDERR_FILENO))
        terminal_say(TONE_PLAIN,
                     "Send that line to the other sites for the roster, and fill in %s/" POLICY_FILE
                     ".",
                     dir);
    return true;
}

static bool watch(const struct arguments *arguments, struct error *err)
{
    char worker[PATH_MAX], data[PATH_MAX];
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    return find_program("fedavg_worker", worker, err) && find_program("fedavg_data", data, err) &&
           agent_run((struct agent_options){arguments->operands[1], worker, data,
                                            argument(arguments, "once") != NULL,
                                            catch_stop_signals()},
                     err);
}

static void print_queued(const json_t *studies)
{
    size_t index;
    const json_t *study;
    json_array_foreach (studies, index, study)
        print_line("Study %" PRId64 " is queued: %s", json_integer_at(study, "number"),
                   json_text_at(study, "title"));
}

/* Each has the words of --set, and then its own. */
static struct variant *list_variants(const struct arguments *arguments,
                                     const struct sweep_plan *plan, struct allocations *memory,
                                     struct error *err)
{
    struct variant *variants = allocate_in(memory, plan->count, sizeof *variants, err);
    for (size_t i = 0; variants && i < plan->count; i++) {
        const struct planned_run *run = &plan->runs[i];
        const char **words =
            allocate_in(memory, arguments->flag_count + run->override_count, sizeof *words, err);
        size_t count = 0;
        if (!words)
            return NULL;
        for (size_t flag = 0; flag < arguments->flag_count; flag++)
            if (strcmp(arguments->flags[flag]->name, "set") == 0)
                words[count++] = arguments->values[flag];
        for (size_t own = 0; own < run->override_count; own++)
            words[count++] = run->overrides[own];
        variants[i] = (struct variant){run->name, words, count};
    }
    return variants;
}

/* The plan sees --sweep alone, and looks for no config: a study has keys that a config has not. */
static bool plan_sweep(struct sweep_plan *plan, const struct arguments *arguments,
                       struct allocations *memory, struct error *err)
{
    struct arguments sweeps = {.has_command = true,
                               allocate_in(memory, arguments->flag_count, sizeof(void *), err),
                               allocate_in(memory, arguments->flag_count, sizeof(void *), err)};
    if (!sweeps.flags || !sweeps.values)
        return false;
    for (size_t i = 0; i < arguments->flag_count; i++) {
        sweeps.flags[sweeps.flag_count] = arguments->flags[i];
        sweeps.values[sweeps.flag_count] = arguments->values[i];
        sweeps.flag_count += strcmp(arguments->flags[i]->name, "sweep") == 0;
    }
    return sweep_plan_create(plan, &sweeps, err);
}

static bool submit(const struct arguments *arguments, const struct site *site,
                   struct storage *queue, struct error *err)
{
    struct sweep_plan plan = {0};
    struct allocations memory = {0};
    const struct variant *variants = plan_sweep(&plan, arguments, &memory, err)
                                         ? list_variants(arguments, &plan, &memory, err)
                                         : NULL;
    const bool done = variants && print_result(arguments,
                                               submit_studies(site, queue, arguments->operands[2],
                                                              variants, plan.count, err),
                                               print_queued);
    allocations_release(&memory);
    sweep_plan_release(&plan);
    return done;
}

/* What a command does with each study that it is about. */
typedef bool study_action(struct submission *submission, struct terms *terms, json_t *list,
                          struct error *err);

static bool describe(struct submission *submission, struct terms *terms, json_t *list,
                     struct error *err)
{
    (void)terms;
    const struct site *site = submission->site;
    const json_t *body = submission->envelope.body;
    json_t *sites = json_array();
    for (size_t id = 0; id < submission->roster->count; id++)
        sites =
            json_appended(sites, json_pack("{ss ss ss}", "name",
                                           site_name_of(site, &submission->roster->keys[id]).text,
                                           "state", state_name(submission->answers[id].state),
                                           "reason", submission->answers[id].reason));
    return json_array_append_new(
               list,
               json_pack("{sI ss ss ss sb so so}", "number", (json_int_t)submission->number,
                         "title", submission_title(submission), "submitter",
                         body ? site_name_of(site, &submission->envelope.author).text : "", "data",
                         json_text_at(body, "data"), "cancelled", submission->is_cancelled, "fault",
                         json_safe_string(submission->fault.message), "sites", sites)) == 0 ||
           fail_memory(err);
}

static void print_studies(const json_t *studies)
{
    size_t index, id;
    const json_t *study, *site;
    if (json_array_size(studies) == 0)
        print_line("No study has been submitted.");
    json_array_foreach (studies, index, study) {
        const int64_t number = json_integer_at(study, "number");
        if (*json_text_at(study, "fault"))
            print_line("Study %" PRId64 ": %s", number, json_text_at(study, "fault"));
        else
            print_line("Study %" PRId64 ": %s, from %s, on %s%s", number,
                       json_text_at(study, "title"), json_text_at(study, "submitter"),
                       json_text_at(study, "data"),
                       json_is_true(json_object_get(study, "cancelled")) ? "; cancelled" : "");
        json_array_foreach (json_object_get(study, "sites"), id, site)
            print_line("  %-12s %s%s%s", json_text_at(site, "name"), json_text_at(site, "state"),
                       *json_text_at(site, "reason") ? ": " : "", json_text_at(site, "reason"));
    }
}

static bool show_terms(const struct submission *submission, const struct terms *terms,
                       struct error *err)
{
    const json_t *body = submission->envelope.body, *value;
    const char *key;
    print_line("Study %" PRId64 ": %s, from %s, on %s, by %s", submission->number,
               submission_title(submission),
               site_name_of(submission->site, &submission->envelope.author).text,
               json_text_at(body, "data"),
               terms->command ? json_text_at(body, "trainer") : "the engine");
    json_object_foreach (json_object_get(body, "settings"), key, value) {
        char *text = json_dumps(value, JSON_ENCODE_ANY);
        print_line("  %s: %s", key,
                   json_is_string(value) ? json_string_value(value)
                   : text                ? text
                                         : "");
        free(text);
    }
    json_object_foreach (json_object_get(body, "files"), key, value)
        print_line("  %s: %s/%.20s.safetensors", key, terms->folder.path, key);
    if (study_is_statistics(body)) {
        print_line("It trains nothing. It sends the counts, sizes, intensities and column means of "
                   "fedavg_data statistics%s%s.",
                   terms->config->secure_aggregation ? ", under masks" : "",
                   terms->config->privacy != PRIVACY_NONE
                       ? "; under privacy only the counts, with noise"
                       : "");
        return true;
    }
    return print_result(&(struct arguments){0},
                        exposure_of_worker(terms->config, !terms->command, err), print_exposure);
}

static bool confirm(struct error *err)
{
    char reply[8] = "";
    if (!isatty(STDIN_FILENO))
        return true;
    fputs("Take part? [y/N] ", stdout);
    fflush(stdout);
    return (fgets(reply, sizeof reply, stdin) && span_is_among(trimmed(span_of(reply)), "y yes")) ||
           fail(err, "it is not approved");
}

static bool report(const struct submission *submission, const char *what, json_t *list)
{
    print_line("Study %" PRId64 " is %s.", submission->number, what);
    return json_array_append_new(list, json_true()) == 0;
}

static bool is_open_here(const struct submission *submission)
{
    return submission->envelope.body && !submission->is_cancelled &&
           !state_is_final(submission->answers[submission->own_id].state);
}

static bool approve(struct submission *submission, struct terms *terms, json_t *list,
                    struct error *err)
{
    return !is_open_here(submission) ||
           ((terms_examine(terms, submission, err) ||
             fail_within(err, "study %" PRId64 " cannot start", submission->number)) &&
            show_terms(submission, terms, err) && confirm(err) &&
            terms_add_note(terms, NOTE_APPROVED, err) && report(submission, "approved", list));
}

static bool withdraw(struct submission *submission, struct terms *terms, json_t *list,
                     struct error *err)
{
    return !is_open_here(submission) || (terms_add_note(terms, NOTE_WITHDRAWN, err) &&
                                         submission_answer(submission, WITHDRAWN, "", err) &&
                                         report(submission, "left to the others", list));
}

static bool cancel(struct submission *submission, struct terms *terms, json_t *list,
                   struct error *err)
{
    (void)terms;
    const struct public_key *author = &submission->envelope.author;
    return !submission->envelope.body || !submission_is_open(submission) ||
           ((roster_has(&submission->site->roster, submission->site->id, author) ||
             fail_usage(err,
                        "only its submitter, %s, can cancel study %" PRId64
                        "; this site can withdraw",
                        site_name_of(submission->site, author).text, submission->number)) &&
            submission_answer(submission, CANCELLED, "", err) &&
            report(submission, "cancelled", list));
}

/* `word` may be NULL, for all. */
static json_t *for_studies(const struct site *site, struct storage *queue, const char *word,
                           study_action *action, struct error *err)
{
    json_t *list = json_or_fail(json_array(), err);
    bool is_there = true, going = list != NULL;
    for (int64_t number = 1; going && is_there; number++) {
        struct submission submission;
        struct terms terms;
        is_there = submission_read(&submission, site, queue, number, err);
        going = is_there || err->code == ENOENT;
        if (is_there && (!word || study_is_meant(number, submission_title(&submission), word))) {
            terms_open(&terms, site, submission.id.text);
            going = submission_listen(&submission, err) && action(&submission, &terms, list, err);
            terms_close(&terms);
        }
        submission_release(&submission);
    }
    return json_keep_if(
        list,
        going &&
            (!word || json_array_size(list) > 0 ||
             fail_usage(err, "there is no study '%.200s' that is still open; see fedavg_site list",
                        word)));
}

static bool act(const struct arguments *arguments, const struct site *site, struct storage *queue,
                struct error *err)
{
    const char *name = arguments->operands[0];
    if (strcmp(name, "submit") == 0)
        return submit(arguments, site, queue, err);
    if (strcmp(name, "list") == 0)
        return print_result(arguments, for_studies(site, queue, NULL, describe, err),
                            print_studies);
    json_t *done = for_studies(site, queue, arguments->operands[2],
                               *name == 'a'   ? approve
                               : *name == 'c' ? cancel
                                              : withdraw,
                               err);
    const bool has_acted = done != NULL;
    json_decref(done);
    return has_acted;
}

static bool at_site(const struct arguments *arguments, struct error *err)
{
    struct site site;
    bool has_left = false;
    const bool is_ready = site_open(&site, arguments->operands[1], err) &&
                          (strcmp(arguments->operands[0], "withdraw") != 0 ||
                           withdraw_study_in_hand(&site, arguments->operands[2], &has_left, err));
    struct storage *queue = is_ready ? queue_open(&site, err) : NULL;
    bool done = queue && act(arguments, &site, queue, err);
    if (is_ready && has_left && !done) {
        print_line("This site has left the study that its agent is at.");
        done = err->kind == ERROR_USAGE; /* The agent may have said so first. */
    }
    storage_close(queue);
    site_close(&site);
    return done;
}

static bool run(const struct arguments *arguments, struct error *err)
{
    static const struct {
        const char *name, *flags;
        size_t operands;
        bool (*run)(const struct arguments *, struct error *);
    } commands[] = {
        {"init", "name", 2, init},    {"run", "once", 2, watch},
        {"list", "json", 2, at_site}, {"submit", "set sweep json", 3, at_site},
        {"approve", "", 3, at_site},  {"cancel", "", 3, at_site},
        {"withdraw", "", 3, at_site},
    };
    if (!expect_operands(arguments, 1, 3, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(arguments->operands[0], commands[i].name) == 0)
            return expect_operands(arguments, commands[i].operands, commands[i].operands, err) &&
                   expect_flags(arguments, commands[i].flags, commands[i].name, err) &&
                   (*arguments->operands[1] || fail_usage(err, "DIR is empty")) &&
                   commands[i].run(arguments, err);
    return fail_usage(err, "unknown command '%s'; see --help", arguments->operands[0]);
}

int main(int argc, char **argv)
{
    static const struct flag flags[] = {
        {"name", 0, "NAME", "init: what the site is called"},
        {"once", 0, NULL, "run: end when no study is left"},
        {"set", 0, "KEY=VALUE", "submit: override a key of the study; may be repeated"},
        {"sweep", 0, "KEY=A,B...", "submit: a study for each value; may be repeated"},
        JSON_FLAG,
        {0},
    };
    static const struct command command = {
        "fedavg_site",
        "init DIR --name NAME | run DIR [--once] | list DIR\n"
        "                   | submit DIR STUDY.yml | (approve | cancel | withdraw) DIR STUDY",
        "Let a site take part in the studies that its policy allows.", flags, run};
    return command_main(&command, argc, argv);
}
