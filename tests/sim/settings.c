/* The settings, keys and roster that a plan stands for. */
#include "base/text.h"
#include "config/load.h"
#include "sim/scenario.h"
#include "support.h"

static void draw_zeros(void *bytes, size_t size)
{
    memset(bytes, 0, size);
}

/* Without salt the results can be compared, and the ledger alone must keep noises apart. */
static randombytes_implementation no_entropy = {.buf = draw_zeros};

/* All have the same key, so that no result depends on which process serves an id. */
static size_t configure_privacy(struct scenario *scenario, const char **settings)
{
    static const char *const kinds[] = {"privacy=none", "privacy=example", "privacy=client"};
    const struct plan *plan = &scenario->plan;
    const struct secret key = {{0}};
    const struct name roster =
        name_of("0-%zu %s", plan->workers - 1, hex_of(signing_keys_of(&key).public.bytes).text);
    size_t count = 0;
    static char roster_setting[PATH_MAX + 8];
    snprintf(roster_setting, sizeof roster_setting, "roster=%s", scratch("roster").text);
    write_file(scratch("roster"), roster.text, strlen(roster.text));
    MUST(crypto_start(&err));
    randombytes_set_implementation(&no_entropy);
    settings[count++] = "private_dir=private";
    settings[count++] = plan->stops_early ? "privacy_public=scores" : "privacy_public=[]";
    settings[count++] = "num_epochs=3";
    settings[count++] = "batch_size=16";
    settings[count++] = "cross_site=false";
    settings[count++] = kinds[plan->privacy];
    settings[count++] = plan->masks ? "secure_aggregation=true" : "secure_aggregation=false";
    if (plan->signs)
        settings[count++] = roster_setting;
    if (plan->privacy != PRIVACY_NONE) {
        settings[count++] = OBSERVED_NOISE;
        settings[count++] = plan->privacy == PRIVACY_CLIENT ? OBSERVED_CLIP : "privacy_clip=0.1";
    }
    if (scenario->is_patient) {
        settings[count++] = "round_timeout=none";
        settings[count++] = "worker_timeout=5";
    }
    return count;
}

void scenario_configure(struct scenario *scenario)
{
    static const char *const schemes[][5] = {
        [LOCAL_STEPS] = {"local_steps=1", "num_epochs=3"},
        [GRADIENTS] = {"exchange=gradients"},
        /* Some members of a group listen to its factors without speaking. */
        [GROUPS] = {"exchange=gradients", "topology=groups", "compression=powersgd",
                    "powersgd_rank=1", "powersgd_min_rate=0"},
        [RING] = {"topology=ring"},
        [ALONE] = {"exchange=none"},
    };
    static const char *const strategies[] = {"strategy=fedavg", "strategy=fedavgm",
                                             "strategy=median", "strategy=scaffold",
                                             "strategy=fednova"};
    const struct plan *plan = &scenario->plan;
    const struct name sizes[] = {name_of("num_partitions=%zu", plan->workers),
                                 name_of("%s=%zu",
                                         plan->is_asynchronous ? "async_buffer" : "min_workers",
                                         plan->min_workers),
                                 plan->keep_rounds ? name_of("keep_rounds=%zu", plan->keep_rounds)
                                                   : name_of("keep_rounds=auto")};
    const char *settings[40] = {("shared_dir=" SHARED_PATH),
                                "num_epochs=4",
                                "optimizer=sgd",
                                "server_momentum=0.5",
                                "worker_timeout=0.4",
                                plan->is_asynchronous ? "max_staleness=2" : "round_timeout=0.3",
                                "give_up_after=5",
                                "private_dir=none",
                                sizes[0].text,
                                sizes[1].text,
                                sizes[2].text,
                                strategies[plan->strategy],
                                plan->samples_clients ? "client_fraction=0.6" : "client_fraction=1",
                                plan->stops_early ? "target_accuracy=0.2" : "target_accuracy=none",
                                plan->has_own_data ? "partition=own" : "partition=iid",
                                plan->has_own_data && !plan->samples_clients && !plan->transforms &&
                                        !plan->compresses && !plan->sums && !plan->is_asynchronous
                                    ? "cross_site=true"
                                    : "cross_site=false"};
    size_t count = 0;
    while (settings[count])
        count++;
    for (size_t i = 0; i < COUNT_OF(*schemes) && schemes[plan->scheme][i]; i++)
        settings[count++] = schemes[plan->scheme][i];
    if (plan->compresses)
        settings[count++] = "compression=int8";
    if (plan->sums)
        settings[count++] = "partial_sums=true";
    if (plan_is_private(plan))
        count += configure_privacy(scenario, settings + count);
    MUST(scenario->config = config_load_without_engine(NULL, settings, count, &err));
    MUST(federation_options_from(&scenario->options, scenario->config, (struct id_range){0}, false,
                                 NULL, &err));
    json_object_clear(scenario->options.settings); /* run.json is read often. */
    scenario->options.identity = (struct process_identity){"host"};
    scenario->options.caller_beats = true;
    scenario->options.trainer_rules =
        (plan->is_external || plan->has_own_data) && plan->stops_early ? RULE_SITE_EVALUATION : 0;
}
