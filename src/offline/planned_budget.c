#include "offline/planned_budget.h"

#include "participant/budget.h"
#include "worker/local_data.h"

struct planning {
    const struct config *config;
    size_t samples;         /* Of every id; or 0... */
    struct local_data data; /* ...and then these tell. */
};

static size_t samples_of(const struct planning *self, int64_t id)
{
    return self->samples
               ? self->samples
               : partition_size(&self->data.partitions,
                                self->config->partition == PARTITION_OWN ? 0 : (size_t)id);
}

static bool plan_for(const struct planning *self, const struct config *config, int64_t id,
                     struct sampled_gaussian *plan, struct error *err)
{
    const size_t length = self->samples ? self->samples : epoch_length(&self->data, id);
    const struct round_schedule schedule = {
        (size_t)config->num_epochs, divide_up(length, (size_t)config->batch_size),
        (size_t)config->local_epochs, (size_t)config->local_steps};
    return budget_plan(config, &schedule, id, (int64_t)samples_of(self, id), plan, err);
}

/* Finding a noise is slow, so the ids are compared under a common one. */
static bool find_spender(const struct planning *self, int64_t *spender, struct error *err)
{
    struct config common = *self->config;
    const int64_t ids = config_is_dp_sgd(&common) ? common.num_partitions : 1;
    double most = -1;
    common.privacy_noise = common.privacy_noise == UNSET ? 1 : common.privacy_noise;
    for (int64_t id = 0; id < ids; id++) {
        struct sampled_gaussian plan;
        if (!plan_for(self, &common, id, &plan, err))
            return false;
        const double epsilon = privacy_epsilon(plan, common.privacy_delta);
        *spender = epsilon > most ? id : *spender;
        most = fmax(most, epsilon);
    }
    return true;
}

bool ledger_of_config(const struct config *config, struct ledger *ledger, struct error *err)
{
    struct private_folder root;
    if (!config->private_dir || !config_keeps_ledger(config))
        return true;
    private_folder_at(&root, config->private_dir, user_paths());
    *ledger =
        (struct ledger){&root.storage, "", "", config_privacy_name(config), config->data_name};
    const bool read = ledger_read(ledger, err);
    ledger->storage = NULL;
    return read;
}

static json_t *describe(const struct config *config, struct sampled_gaussian plan,
                        const struct ledger *ledger)
{
    const double delta = config->privacy_delta;
    const struct spending step = spending_of_step(plan);
    const int64_t wanted = plan.steps;
    char text[1024] = "";
    plan.steps = (int64_t)min_size((size_t)wanted, (size_t)budget_allowance(config, ledger, &step));
    budget_describe(config, plan, privacy_epsilon(plan, delta), text, sizeof text);
    return json_pack("{sf sf sf sf sI sI sf ss}", "epsilon", privacy_epsilon(plan, delta), "delta",
                     delta, "noise", plan.noise, "sample_rate", plan.sample_rate, "steps",
                     (json_int_t)plan.steps, "wanted_steps", (json_int_t)wanted, "spent",
                     ledger->has_spent_elsewhere ? spending_epsilon(&ledger->elsewhere, delta) : 0,
                     "guarantee", text);
}

json_t *planned_budget(const struct config *config, size_t samples, struct error *err)
{
    const bool sizes_matter = config_is_dp_sgd(config) || config->local_steps > 0;
    const struct federation_options options = {config, .ids = {0, 0}};
    struct planning self = {config, samples || sizes_matter ? samples : 1};
    struct sampled_gaussian plan;
    struct ledger ledger = {0};
    int64_t id = 0;
    const bool planned =
        (config->privacy != PRIVACY_NONE ||
         fail_usage(err, "the config sets no privacy, so there is no budget")) &&
        (!config->branch_from ||
         fail_usage(err, "budget cannot plan a run with branch_from; its workers state their "
                         "guarantee before they train")) &&
        (config->local_steps == 0 || config->partition != PARTITION_OWN ||
         fail_usage(err, "with local_steps and partition: own the largest site sets the steps of "
                         "all, so budget cannot plan them from one site's data")) &&
        (self.samples || config->data_path ||
         fail_usage(err, "the config has no data_path, so give --samples")) &&
        (self.samples || local_data_scan(&self.data, &options, err)) &&
        find_spender(&self, &id, err) && plan_for(&self, config, id, &plan, err) &&
        ledger_of_config(config, &ledger, err);
    local_data_release(&self.data);
    return planned ? json_or_fail(describe(config, plan, &ledger), err) : NULL;
}
