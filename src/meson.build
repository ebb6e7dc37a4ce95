fuzzing = get_option('fuzzers') ? ['-fsanitize=fuzzer-no-link'] : []

subdir('storage/bucket')

# All that a participant needs in order to federate. It knows nothing of networks or data.
core = static_library('core', bucket,
  files(
    'aggregate/adagrad.c', 'aggregate/adaptive.c', 'aggregate/krum.c', 'aggregate/momentum.c',
    'aggregate/outliers.c', 'aggregate/plain_algebra.c', 'aggregate/powersgd.c',
    'aggregate/reduce.c', 'aggregate/robust.c', 'aggregate/running_sum.c', 'aggregate/staleness.c',
    'aggregate/strategy.c', 'aggregate/sum.c',
    'base/error.c', 'base/event.c', 'base/host.c', 'base/json.c', 'base/memory.c', 'base/random.c',
    'base/terminal.c', 'base/text.c',
    'checkpoint/any_format.c', 'checkpoint/checkpoint.c', 'checkpoint/checksum.c',
    'checkpoint/compare.c', 'checkpoint/derived.c', 'checkpoint/dtype.c', 'checkpoint/pickle.c',
    'checkpoint/pth_read.c', 'checkpoint/pth_write.c', 'checkpoint/roles.c',
    'checkpoint/safetensors_read.c', 'checkpoint/safetensors_write.c', 'checkpoint/scratch.c',
    'checkpoint/slices.c', 'checkpoint/stored.c',
    'config/check.c', 'config/combination.c', 'config/direction.c', 'config/inherit.c',
    'config/keys.c', 'config/launched.c', 'config/layers.c', 'config/load.c', 'config/settings.c',
    'config/tags.c', 'config/types.c', 'config/unread.c', 'config/yaml.c',
    'evaluate/cases.c', 'evaluate/clinical.c', 'evaluate/intervals.c', 'evaluate/ranking.c',
    'evaluate/resampling.c', 'evaluate/small_cells.c',
    'evaluate/class_scores.c', 'evaluate/cross_site.c', 'evaluate/evaluation.c',
    'evaluate/figures.c', 'evaluate/final_scores.c', 'evaluate/histogram.c',
    'evaluate/output_scores.c', 'evaluate/own_models.c', 'evaluate/pooling.c',
    'evaluate/score_counts.c', 'evaluate/site_scores.c',
    'federation/aggregation.c', 'federation/allreduce.c', 'federation/backlog.c',
    'federation/chain.c', 'federation/client_state.c', 'federation/delivery.c',
    'federation/federation.c', 'federation/heartbeat.c', 'federation/incidents.c',
    'federation/intake.c', 'federation/liveness.c', 'federation/local_tensors.c',
    'federation/masked_messages.c', 'federation/masking.c',
    'federation/membership.c', 'federation/method.c', 'federation/quorum.c',
    'federation/rendezvous.c', 'federation/site_sum.c',
    'federation/round.c', 'federation/screening.c', 'federation/transcript.c',
    'federation/waiter.c', 'federation/write_ahead_log.c',
    'fs/archive_writer.c',
    'participant/announce.c', 'participant/budget.c', 'participant/epoch_length.c',
    'participant/first_model.c', 'participant/gradient_noise.c', 'participant/identity.c',
    'participant/inheritance.c', 'participant/joint_sum.c',
    'participant/log.c', 'participant/needs.c',
    'participant/participant.c', 'participant/plugins/auto_freeze.c',
    'participant/plugins/averager.c', 'participant/plugins/early_stop.c',
    'participant/plugins/own_method.c', 'participant/plugins/scaffold.c',
    'participant/plugins/step_exchange.c',
    'participant/protection.c', 'participant/records.c', 'participant/rounds.c',
    'participant/sampler.c', 'participant/schedule.c', 'participant/state_keeper.c',
    'participant/steps.c',
    'privacy/accountant.c', 'privacy/chunks.c', 'privacy/cipher.c', 'privacy/envelope.c',
    'privacy/keyring.c', 'privacy/ledger.c', 'privacy/masks.c', 'privacy/noise.c',
    'privacy/private_dir.c', 'privacy/roster.c', 'privacy/secret.c', 'privacy/shamir.c',
    'privacy/signer.c',
    'run/branch.c', 'run/cleanup.c', 'run/id_ranges.c', 'run/join.c', 'run/names.c',
    'run/options.c', 'run/partition.c', 'run/private_side.c', 'run/round_schedule.c',
    'run/run_file.c', 'run/sampling.c', 'run/state_index.c', 'run/store.c', 'run/stored_run.c',
    'storage/file.c', 'storage/folder.c', 'storage/posix.c', 'storage/storage.c', 'storage/types.c',
    'storage/watch.c',
    'update/compression.c', 'update/counts.c', 'update/encoding.c', 'update/fixed_point.c',
    'update/noise.c', 'update/pipeline.c', 'update/stages.c', 'update/update.c',
  ),
  include_directories: includes, dependencies: core_dependencies,
  c_args: fuzzing, gnu_symbol_visibility: 'hidden', pic: true)

# The kernels are compiled once for each instruction set.
shared_kernels = files('kernels/channel.c', 'kernels/depthwise.c', 'kernels/layout.c',
  'kernels/pooled.c', 'kernels/set.c', 'kernels/sparse.c', 'kernels/update.c', 'kernels/window.c',
  'kernels/winograd.c')
own_product = files('kernels/multiply.c', 'kernels/packed_float32.c', 'kernels/packed_int16.c')
kernel_flags = ['-ffp-contract=fast'] + cc.get_supported_arguments('-Wno-psabi', '-Wno-pass-failed')
if get_option('b_sanitize') != 'none'
  kernel_flags += '-DSANITIZED'
endif
kernel_sets = {'blas': [files('kernels/multiply_blas.c'), '-DLANES=4']}
if host_machine.cpu_family() == 'x86_64'
  kernel_sets += {
    'avx2': [own_product, ['-DLANES=8', '-mavx2', '-mfma']],
    'avx512': [own_product, ['-DLANES=16', '-mavx512f', '-mfma']],
  }
endif

kernel_libraries = []
foreach name, recipe : kernel_sets
  kernel_libraries += static_library('kernels_' + name, shared_kernels, recipe[0],
    c_args: [kernel_flags, '-DKERNEL_SET=' + name, recipe[1]],
    include_directories: includes, dependencies: engine_dependencies)
endforeach

subdir('data')
subdir('graph')
subdir('nn')
subdir('engine')

engine = static_library('engine', data_sources, graph_sources, nn_sources, engine_sources,
  files(
    'aggregate/blas_algebra.c',
    'base/pool.c',
    'fs/walk.c',
    'kernels/blas_threads.c', 'kernels/dispatch.c',
    'offline/audit.c', 'offline/audit_results.c', 'offline/audit_signatures.c',
    'offline/exposure.c', 'offline/planned_budget.c', 'offline/average.c', 'offline/classifier.c',
    'offline/final_metrics.c', 'offline/inspect.c', 'offline/predictions.c',
    'offline/census.c', 'offline/cohort.c', 'offline/statistics.c',
    'report/cells.c', 'report/class_curves.c', 'report/clinical_tables.c', 'report/cohort.c',
    'report/csv.c', 'report/curves.c', 'report/history.c', 'report/html.c', 'report/markup.c',
    'report/measures.c', 'report/plot.c', 'report/status.c', 'report/study.c', 'report/suitability.c',
    'report/tables.c',
    'site/agent.c', 'site/attachment.c', 'site/process.c', 'site/queue.c', 'site/site.c', 'site/submit.c',
    'site/terms.c',
    'train/batch.c', 'train/description.c', 'train/foreign.c', 'train/loss.c', 'train/muon.c',
    'train/optimizer.c', 'train/tensors.c',
    'worker/class_mix.c', 'worker/described_engine.c', 'worker/doubts.c', 'worker/local_data.c',
    'worker/simulator.c', 'worker/trainer.c', 'worker/training.c', 'worker/worker.c',
  ),
  c_args: fuzzing, include_directories: includes, dependencies: engine_dependencies)

internal = declare_dependency(link_with: [engine, kernel_libraries, core],
  include_directories: includes, dependencies: engine_dependencies)
