#include "participant/budget.h"

#include <stdlib.h>

#include "run/sampling.h"

static bool is_central(const struct config *config)
{
    return config->privacy == PRIVACY_CENTRAL;
}

/* A secret draw costs every id something in every round. */
static bool pays(const struct config *config, int64_t round, int64_t id)
{
    return config->client_fraction == 1 || is_central(config) || is_sampled(config, round, id);
}

static int64_t cost_of(const struct config *config, const struct round_schedule *schedule,
                       size_t round)
{
    return config_is_dp_sgd(config) ? (int64_t)(schedule_first_step(schedule, round + 1) -
                                                schedule_first_step(schedule, round))
                                    : 1;
}

static int64_t cost_between(const struct config *config, const struct round_schedule *schedule,
                            int64_t id, size_t first, size_t end)
{
    int64_t steps = 0;
    for (size_t round = first; round < end; round++)
        if (pays(config, (int64_t)round, id))
            steps += cost_of(config, schedule, round);
    return steps;
}

/* Who takes part is public, so sampling clients amplifies nothing. */
static bool count_busiest(const struct config *config, size_t rounds, int64_t *most,
                          struct error *err)
{
    int64_t *drawn = count_draws(config, (int64_t)rounds, err);
    if (!drawn)
        return false;
    *most = 0;
    for (int64_t id = 0; id < config->num_partitions; id++)
        raise_to(most, drawn[id]);
    free(drawn);
    return true;
}

static double sample_rate(const struct config *config, int64_t samples)
{
    if (is_central(config))
        return config->client_fraction;
    return config_is_dp_sgd(config) ? fmin((double)config->batch_size / (double)samples, 1) : 1;
}

bool budget_plan(const struct config *config, const struct round_schedule *schedule, int64_t id,
                 int64_t samples, struct sampled_gaussian *plan, struct error *err)
{
    *plan = (struct sampled_gaussian){sample_rate(config, samples), config->privacy_noise};
    if (config_is_dp_sgd(config) || is_central(config))
        plan->steps = cost_between(config, schedule, id, 0, schedule_rounds(schedule));
    else if (!count_busiest(config, schedule_rounds(schedule), &plan->steps, err))
        return false;
    raise_to(&plan->steps, cost_of(config, schedule, 0));
    if (config->privacy_noise == UNSET)
        plan->noise = privacy_noise(*plan, config->privacy_epsilon, config->privacy_delta);
    return !isnan(plan->noise) ||
           fail_usage(err,
                      "no noise up to %g can be shown to keep this run within privacy_epsilon %g",
                      MAX_NOISE, config->privacy_epsilon);
}

void budget_describe(const struct config *config, struct sampled_gaussian plan, double epsilon,
                     char *text, size_t size)
{
    append_text(text, size, "privacy: epsilon %g at delta %g, ", epsilon_rounded(epsilon),
                config->privacy_delta);
    if (config_is_dp_sgd(config)) {
        append_text(text, size,
                    "for adding or removing %s (noise %g, clip "
                    "%g, %" PRId64 " steps at a sample rate of %.3g). It holds against everyone, "
                    "other members and readers of the directory too",
                    config->privacy == PRIVACY_PERSON
                        ? "one person, with all their training examples at this site"
                        : "one training example, not one person",
                    plan.noise, config->privacy_clip, plan.steps, plan.sample_rate);
    } else if (is_central(config)) {
        append_text(text, size,
                    "for adding or removing one client (noise %g, clip %g, %" PRId64
                    " rounds at a sample rate of %.3g, equal weights). It holds for the combined "
                    "models alone: shared_dir stands for a trusted aggregator, and shows the "
                    "updates and the draws",
                    plan.noise, config->privacy_clip, plan.steps, plan.sample_rate);
    } else {
        append_text(text, size,
                    "for replacing one client's changes by zero (noise %g, clip %g, %" PRId64
                    " rounds, equal weights). It holds against %s",
                    plan.noise, config->privacy_clip, plan.steps,
                    config->secure_aggregation
                        ? "readers of the directory, and against any one member if the others add "
                          "their shares of the noise"
                        : "everyone, since without secure_aggregation each client adds all the "
                          "noise itself");
    }
    append_text(text, size,
                ". Taken as public: the settings, the first model%s, each site's number of "
                "samples, and when it runs%s",
                config->privacy_public & PUBLIC_INIT_FROM ? " with all that it has learnt" : "",
                config_withholds_scores(config) ? "" : "; and the validation and test data");
}

static double epsilon_after(const struct budget *self, const struct spending *before, int64_t steps)
{
    const struct spending after = spending_after(before, &self->step, steps);
    return spending_epsilon(&after, self->federation->options->config->privacy_delta);
}

static void announce(const struct budget *self, int64_t samples)
{
    const struct federation *federation = self->federation;
    const struct config *config = federation->options->config;
    const struct ledger *ledger = &federation->side.ledger;
    const struct run *run = &federation->run;
    const struct id_range ids = federation->options->ids;
    const int64_t wanted =
        self->spent.steps + cost_between(config, &self->schedule, self->id, (size_t)run->round,
                                         schedule_rounds(&self->schedule));
    struct sampled_gaussian plan = self->spent;
    plan.steps = wanted < self->allowance ? wanted : self->allowance;
    char text[1024] = "";
    if (ids.first < ids.last && !is_central(config))
        append_text(text, sizeof text, "id %" PRId64 ", ", self->id);
    budget_describe(config, plan, epsilon_after(self, &ledger->inherited, plan.steps), text,
                    sizeof text);
    if (ledger->has_spent_elsewhere)
        append_text(text, sizeof text,
                    ". With all its other runs, this private_dir will have spent %g",
                    epsilon_rounded(epsilon_after(self, &ledger->elsewhere, plan.steps)));
    emit(run->events, EVENT_PRIVACY, "%s", text);
    if (plan.steps < wanted)
        emit(run->events, EVENT_WARNING,
             "privacy_epsilon lasts for %" PRId64 " of this worker's %" PRId64
             " %s, so the run will stop early",
             plan.steps, wanted, config_is_dp_sgd(config) ? "steps" : "rounds");
    const double units = (double)(config_is_dp_sgd(config) ? samples : config->num_partitions);
    if (config->privacy_delta * units >= 1)
        emit(run->events, EVENT_WARNING,
             "privacy_delta should be well below 1 / %.0f, or it allows for some to be exposed",
             units);
}

/* The noise of an id that has begun is in its account. */
static bool find_noise(struct budget *self, int64_t samples, struct error *err)
{
    const struct config *config = self->federation->options->config;
    struct round_schedule planned = self->schedule;
    planned.epochs = (size_t)self->federation->run.planned_epochs;
    if (self->spent.steps > 0)
        return fabs(self->spent.sample_rate / sample_rate(config, samples) - 1) < 1e-12 ||
               fail_usage(err,
                          "under privacy the number of samples must stay as it was, and "
                          "it is now %" PRId64,
                          samples);
    self->spent = (struct sampled_gaussian){sample_rate(config, samples), self->common_noise};
    if (self->common_noise == 0 &&
        !budget_plan(config, &planned, self->id, samples, &self->spent, err))
        return false;
    self->spent.steps = 0;
    self->common_noise = config_is_dp_sgd(config) ? 0 : self->spent.noise;
    return true;
}

/* Without a ledger, the rounds so far are what has been spent. The mean of the updates is to be
 * (the sum of the changes + the noise) / the expected count, whatever the count. */
static bool open_central(struct budget *self, struct error *err)
{
    const struct run *run = &self->federation->run;
    const struct secret_draw draw = draw_secretly(run, NULL);
    const double expected = run->config->client_fraction * (double)run->config->num_partitions;
    self->secret = draw.noise;
    self->signal = (double)draw.count / expected;
    self->noise_share = self->id == draw.first ? (double)max_size(draw.count, 1) / expected : 0;
    self->spent.steps = 0;
    const bool found = find_noise(self, 1, err);
    self->spent.steps = run->round;
    return found;
}

static bool open_account(struct budget *self, int64_t samples, struct error *err)
{
    const struct federation *federation = self->federation;
    struct account account;
    const bool opened = wal_account(&federation->wal, self->id, &account, err);
    account_close(&account);
    self->spent = account.spent;
    self->secret = wal_secret(&federation->wal, self->id, account.sequence, wal_salt());
    self->signal = 1;
    self->noise_share = 1 / sqrt((double)config_unknown_noise_shares(federation->run.config));
    return opened && find_noise(self, samples, err);
}

static int64_t allowance_under(double cap, const struct spending *spent,
                               const struct spending *step, double delta)
{
    return cap == UNSET ? INT64_MAX : spending_allowance(spent, step, cap, delta);
}

int64_t budget_allowance(const struct config *config, const struct ledger *ledger,
                         const struct spending *step)
{
    const double delta = config->privacy_delta, total = config->privacy_total;
    const int64_t own = allowance_under(config->privacy_epsilon,
                                        total == UNSET ? &ledger->elsewhere : &ledger->inherited,
                                        step, delta),
                  all = allowance_under(total, &ledger->elsewhere, step, delta);
    return own < all ? own : all;
}

bool budget_open(struct budget *self, int64_t id, size_t steps_per_epoch, int64_t samples,
                 struct error *err)
{
    const struct federation *federation = self->federation;
    const struct config *config = federation->options->config;
    const struct ledger *ledger = &federation->side.ledger;
    const struct run *run = &federation->run;
    const struct sampled_gaussian before = self->spent;
    self->id = id;
    self->schedule = run->schedule;
    self->schedule.steps_per_epoch = steps_per_epoch;
    if (!(is_central(config) ? open_central(self, err) : open_account(self, samples, err)))
        return false;
    if (!self->has_spoken || self->spent.noise != before.noise ||
        self->spent.sample_rate != before.sample_rate)
        self->step = spending_of_step(self->spent);
    self->cost = cost_of(config, &self->schedule, (size_t)run->round);
    self->allowance = budget_allowance(config, ledger, &self->step);
    if (self->spent.steps + self->cost > self->allowance)
        return fail(err,
                    "worker %" PRId64 " stops at its budget: %s would take what %s has spent, in "
                    "all its runs, to epsilon %g, and privacy_epsilon is %g%s. Only a higher one "
                    "lets these data be used again",
                    id, run_describe(run).text,
                    is_central(config) ? run->storage->path : ledger->storage->path,
                    epsilon_rounded(
                        epsilon_after(self, &ledger->elsewhere, self->spent.steps + self->cost)),
                    config->privacy_epsilon,
                    config->privacy_total == UNSET
                        ? ""
                        : name_of(" within a privacy_total of %g", config->privacy_total).text);
    if (!self->has_spoken)
        announce(self, samples);
    self->has_spoken = true;
    return true;
}

/* A run stops at the end of an epoch, so this looks ahead through the next that the id is drawn in.
 * That may be beyond num_epochs, which can still be raised. 0 if the id can afford it. */
static int64_t affordable_rounds(const struct budget *self, int64_t spent)
{
    const struct config *config = self->federation->options->config;
    const struct run *run = &self->federation->run;
    int64_t next = run->round + 1;
    if (self->allowance == INT64_MAX)
        return 0;
    while (!pays(config, next, self->id))
        next++;
    int64_t first = next, last = next;
    while (first > run->round + 1 && !run_ends_epoch(run, first - 1))
        first--;
    while (!run_ends_epoch(run, last))
        last++;
    return spent + cost_between(config, &self->schedule, self->id, (size_t)next, (size_t)last + 1) >
                   self->allowance
               ? first
               : 0;
}

void budget_charge(const struct budget *self, int64_t steps, struct update *update)
{
    const int64_t spent = self->spent.steps + steps;
    update->charge = (struct sampled_gaussian){self->spent.sample_rate, self->spent.noise, steps};
    update->signal = self->signal;
    update->noise_share = self->noise_share;
    update->epsilon = epsilon_after(self, &self->federation->side.ledger.inherited, spent);
    update->delta = self->federation->options->config->privacy_delta;
    update->affordable = affordable_rounds(self, spent);
}
