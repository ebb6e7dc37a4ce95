#include "sim/plan.h"

#include "config/load.h"
#include "sim/observer.h"
#include "support.h"

/* One in `odds` runs makes another choice than the first; with 0, only those that have to. */
static const struct {
    size_t odds;
    const char *settings[12];
} respects[RESPECTS] = {
    /* Some members of a group listen to its factors without speaking. */
    [SCHEME] = {2,
                {"", "local_steps=1 num_epochs=3", "exchange=gradients",
                 ("exchange=gradients topology=groups compression=powersgd powersgd_rank=1 "
                  "powersgd_min_rate=0"),
                 "topology=ring", "exchange=none"}},
    [STRATEGY] = {2,
                  {"", "strategy=fedavgm", "strategy=fedadam", "strategy=fedyogi",
                   "strategy=fedadagrad", "strategy=fedprox", "strategy=scaffold",
                   "strategy=fednova", "strategy=median", "strategy=trimmed_mean",
                   "strategy=krum"}},
    [COMPRESSION] = {4, {"", "compression=int8", "compression=topk topk_fraction=0.05"}},
    [PRIVACY] = {0,
                 {"", "privacy=example privacy_clip=0.1 " OBSERVED_NOISE,
                  "privacy=client " OBSERVED_CLIP " " OBSERVED_NOISE}},
    [MASKS] = {0, {"", "secure_aggregation=true"}},
    [ROSTER] = {0, {"", ""}},
    [CLOSING] = {2, {"", "", ""}},
    [PARTIAL_SUMS] = {5, {"", "partial_sums=true"}},
    [SAMPLING] = {4, {"", "client_fraction=0.6"}},
    [OWN_RULE] = {16, {"", ""}},
    [CROSS_SITE] = {6, {"", "cross_site=true"}},
    [TUNING] = {4, {"", "server_learning_rate=0.5 proximal_mu=0.1"}},
    [LARGE] = {3, {"", ""}},
    [EXTERNAL] = {2, {"", ""}},
    [OWN_DATA] = {4, {"", "partition=own"}},
    [EVALUATES] = {3, {"", ""}},
    [STOPS_EARLY] = {6, {"", "target_accuracy=0.2"}},
    [IN_BUCKET] = {6, {"", ""}},
};

static size_t choice_count(enum respect respect)
{
    size_t count = 0;
    while (respects[respect].settings[count])
        count++;
    return count;
}

static void draw_zeros(void *bytes, size_t size)
{
    memset(bytes, 0, size);
}

/* All have the same key, so that no result depends on which process serves an id. Without salt the
 * results can be compared, and the ledger alone must keep noises apart. */
static void add_private_settings(const struct plan *plan, char *text, size_t size)
{
    static randombytes_implementation no_entropy = {.buf = draw_zeros};
    const struct secret key = {{0}};
    const struct name roster =
        name_of("0-%zu %s", plan->workers - 1, hex_of(signing_keys_of(&key).public.bytes).text);
    MUST(crypto_start(&err));
    randombytes_set_implementation(&no_entropy);
    append_text(text, size, " private_dir=private num_epochs=3 batch_size=16");
    if (plan->choices[PRIVACY] && (plan->choices[STOPS_EARLY] || plan->choices[CROSS_SITE]))
        append_text(text, size, " privacy_public=scores");
    if (plan->choices[ROSTER] || plan->choices[MASKS]) {
        write_file(scratch("roster"), roster.text, strlen(roster.text));
        append_text(text, size, " roster=%s", scratch("roster").text);
    }
}

struct config *plan_config(const struct plan *plan)
{
    char text[2 * PATH_MAX] =
        "shared_dir=" SHARED_PATH " num_epochs=4 optimizer=sgd server_momentum=0.5 "
        "worker_timeout=0.4 give_up_after=5 private_dir=none";
    append_text(text, sizeof text, " num_partitions=%zu", plan->workers);
    if (plan->keep_rounds)
        append_text(text, sizeof text, " keep_rounds=%zu", plan->keep_rounds);
    if (plan->choices[CLOSING] == ON_BUFFER)
        append_text(text, sizeof text, " async_buffer=%zu max_staleness=2", plan->quorum);
    else
        append_text(text, sizeof text, " min_workers=%zu round_timeout=%s", plan->quorum,
                    plan->is_patient ? "none worker_timeout=5" : "0.3");
    for (enum respect respect = 0; respect < RESPECTS; respect++)
        append_text(text, sizeof text, " %s", respects[respect].settings[plan->choices[respect]]);
    if (plan_is_private(plan))
        add_private_settings(plan, text, sizeof text);
    if (getenv("SIMULATION_TRACE"))
        fprintf(stderr, "settings: %s; %zu ids each, large %zu, external %zu\n", text,
                plan->ids_each, plan->choices[LARGE], plan->choices[EXTERNAL]);
    const char *settings[48];
    size_t count = 0;
    for (char *rest = text, *word; (word = strtok_r(NULL, " ", &rest));)
        settings[count++] = word;
    struct config *config = config_load_without_engine(NULL, settings, count, &err);
    if (config)
        config->has_own_rule = plan->choices[OWN_RULE];
    if (config && config_check_combination(config, &err) && config_check_for_worker(config, &err))
        return config;
    config_destroy(config);
    return NULL;
}

bool next_pair(struct choice pair[2])
{
    do {
        for (size_t i = 2; i-- > 0;) {
            if (++pair[i].value < choice_count(pair[i].respect))
                break;
            pair[i] = (struct choice){(pair[i].respect + 1) % PAIRED};
            if (pair[i].respect > 0)
                break;
            if (i == 0)
                return false;
        }
    } while (pair[0].value == 0 || pair[1].value == 0 || pair[0].respect >= pair[1].respect);
    return true;
}

/* Gives the choices the sizes, and the kind of worker, that they call for. */
static bool complete(struct plan *plan, struct random *random)
{
    size_t *has = plan->choices;
    const size_t fewest = has[MASKS] || has[STRATEGY] >= MEDIAN ? 3 : 1;
    if (fewest > 1 || has[SCHEME] == RING)
        plan->workers = has[SAMPLING] ? 5 : 3 + random_below(random, 2) + (has[CLOSING] > 0);
    else
        plan->workers = 2 + random_below(random, 3);
    plan->quorum =
        has[CLOSING] ? fewest + random_below(random, plan->workers - fewest) : plan->workers;
    plan->keep_rounds = random_below(random, 3);
    plan->ids_each = has[PARTIAL_SUMS]
                         ? 2 + random_below(random, 2)
                         : 1U + (has[SCHEME] <= LOCAL_STEPS && random_below(random, 4) == 0);
    has[EXTERNAL] = (has[EXTERNAL] || has[OWN_RULE]) && plan->ids_each == 1;
    has[OWN_DATA] = (has[OWN_DATA] || has[CROSS_SITE]) && plan->ids_each == 1;
    has[EVALUATES] |= has[OWN_DATA] || has[STOPS_EARLY] || has[CROSS_SITE] || has[SCHEME] == ALONE;
    /* The first is refused by the participant. The second would take the place of PowerSGD. */
    if ((has[CLOSING] == ON_BUFFER && has[STOPS_EARLY] && (has[EXTERNAL] || has[OWN_DATA])) ||
        (has[SCHEME] == GROUPS && has[COMPRESSION]))
        return false;
    struct config *config = plan_config(plan);
    const bool is_accepted = config != NULL;
    config_destroy(config);
    return is_accepted;
}

bool plan_draw(struct plan *plan, struct random *random, const struct choice *forced, size_t count)
{
    enum { TRIES = 40, BARE_TRIES = 8 };
    for (size_t try = 0; try < TRIES + BARE_TRIES; try++) {
        memset(plan, 0, sizeof *plan);
        for (enum respect respect = 0; try < TRIES && respect < RESPECTS; respect++)
            if (respects[respect].odds > 0 && random_below(random, respects[respect].odds) == 0)
                plan->choices[respect] = 1 + random_below(random, choice_count(respect) - 1);
        for (size_t i = 0; i < count; i++)
            plan->choices[forced[i].respect] = forced[i].value;
        if (complete(plan, random))
            return true;
    }
    return false;
}

static size_t one_of(struct random *random, size_t often, size_t seldom)
{
    const size_t choices[] = {0, often, seldom};
    return choices[random_below(random, COUNT_OF(choices))];
}

struct faults faults_draw(struct random *random, const struct plan *plan)
{
    const size_t calm = plan_is_private(plan) ? 2 : 1;
    struct faults faults = {0};
    faults.crash = calm * one_of(random, 300, 2000);
    faults.power_cut = calm * calm * one_of(random, 1500, 6000);
    faults.pause = calm * calm * one_of(random, 100, 600);
    faults.stale_handle = one_of(random, 30, 300);
    faults.full_disk = one_of(random, 100, 600);
    faults.false_failure = one_of(random, 4, 30);
    faults.listing_lag_ms = (int64_t)one_of(random, 20, 200);
    return faults;
}
