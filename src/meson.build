fuzzing = get_option('fuzzers') ? ['-fsanitize=fuzzer-no-link'] : []

subdir('storage/bucket')

# All that a participant needs in order to federate. It knows nothing of networks or data.
core = static_library('core', bucket,
  files(
    'aggregate/adagrad.c', 'aggregate/adaptive.c', 'aggregate/krum.c', 'aggregate/momentum.c',
    'aggregate/outliers.c', 'aggregate/plain_algebra.c', 'aggregate/powersgd.c', 'aggregate/reduce.c',
    'aggregate/robust.c', 'aggregate/running_sum.c', 'aggregate/staleness.c', 'aggregate/strategy.c',
    'aggregate/sum.c',
    'base/error.c', 'base/event.c', 'base/host.c', 'base/json.c', 'base/memory.c', 'base/random.c',
    'base/terminal.c', 'base/text.c',
    'checkpoint/any_format.c', 'checkpoint/checkpoint.c', 'checkpoint/checksum.c',
    'checkpoint/compare.c', 'checkpoint/derived.c', 'checkpoint/scratch.c', 'checkpoint/dtype.c', 'checkpoint/pickle.c', 'checkpoint/pth_read.c',
    'checkpoint/pth_write.c', 'checkpoint/roles.c', 'checkpoint/safetensors_read.c',
    'checkpoint/safetensors_write.c', 'checkpoint/slices.c', 'checkpoint/stored.c',
    'config/check.c', 'config/combination.c', 'config/inherit.c', 'config/keys.c', 'config/layers.c', 'config/load.c',
    'config/settings.c', 'config/tags.c',
    'config/direction.c', 'config/types.c', 'config/unread.c', 'config/yaml.c',
    'federation/aggregation.c', 'federation/allreduce.c', 'federation/backlog.c',
    'federation/branch.c', 'federation/chain.c',
    'federation/cleanup.c', 'federation/client_state.c', 'federation/federation.c',
    'federation/delivery.c', 'federation/intake.c', 'federation/state_index.c', 'federation/id_ranges.c', 'federation/heartbeat.c',
    'federation/incidents.c', 'federation/screening.c', 'federation/liveness.c',
    'federation/masked_messages.c', 'federation/masking.c', 'federation/outbox.c',
    'federation/private_side.c', 'federation/transcript.c', 'federation/stored_run.c',
    'federation/membership.c', 'federation/names.c', 'federation/options.c', 'federation/quorum.c',
    'federation/masked_sum.c', 'federation/rendezvous.c', 'federation/round.c',
    'federation/round_schedule.c', 'federation/join.c', 'federation/run_file.c', 'federation/store.c', 'federation/waiter.c',
    'fs/archive_writer.c',
    'participant/budget.c', 'participant/needs.c', 'participant/protection.c',
    'participant/announce.c', 'participant/class_scores.c', 'participant/cross_site.c',
    'participant/final_scores.c', 'participant/local_tensors.c', 'participant/pooling.c',
    'participant/epoch_length.c', 'participant/evaluation.c', 'participant/figures.c',
    'participant/first_model.c', 'participant/gradient_noise.c', 'participant/graft.c',
    'participant/histogram.c', 'participant/identity.c', 'participant/log.c', 'participant/own_models.c',
    'participant/participant.c', 'participant/plugins/auto_freeze.c',
    'participant/plugins/averager.c', 'participant/plugins/scaffold.c',
    'participant/plugins/early_stop.c', 'participant/plugins/step_exchange.c',
    'participant/records.c', 'participant/score_counts.c', 'participant/rounds.c', 'participant/site_scores.c',
    'participant/state_keeper.c', 'participant/steps.c',
    'privacy/accountant.c', 'privacy/ledger.c', 'privacy/masks.c', 'privacy/noise.c',
    'privacy/private_dir.c', 'privacy/roster.c', 'privacy/secret.c', 'privacy/shamir.c',
    'privacy/signer.c',
    'storage/file.c', 'storage/folder.c', 'storage/posix.c', 'storage/storage.c', 'storage/types.c',
    'storage/watch.c',
    'update/compression.c', 'update/encoding.c', 'update/fixed_point.c', 'update/noise.c',
    'update/pipeline.c', 'update/stages.c', 'update/update.c',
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
subdir('engine/gpu/kernels')

engine = static_library('engine', data_sources,
  files(
    'aggregate/blas_algebra.c',
    'base/pool.c',
    'engine/agreement.c', 'engine/cpu.c', 'engine/gpu/cuda.c', 'engine/gpu/device.c', 'engine/gpu/feed.c',
    'engine/gpu/gpu.c', 'engine/gpu/layers/map.c', 'engine/gpu/layers/norm.c', 'engine/gpu/layers/window.c',
    'engine/gpu/network.c', 'engine/gpu/opencl.c', 'engine/gpu/optimizer.c', 'engine/gpu/parameters.c',
    'engine/gpu/recordings.c', 'engine/gpu/sums.c', 'engine/score.c', 'engine/types.c',
    'fs/walk.c',
    'kernels/blas_threads.c', 'kernels/dispatch.c',
    'nn/build.c', 'nn/clipping.c', 'nn/layers/activation.c', 'nn/layers/batch_norm.c', 'nn/layers/convolution.c',
    'nn/layers/convolution_build.c', 'nn/layers/convolution_depthwise.c',
    'nn/layers/convolution_direct.c', 'nn/layers/convolution_examples.c',
    'nn/layers/convolution_image.c',
    'nn/layers/convolution_tiled.c', 'nn/layers/convolution_winograd.c',
    'nn/layers/dropout.c', 'nn/layers/gate.c', 'nn/layers/group_norm.c', 'nn/layers/in_blocks.c',
    'nn/layers/linear_sparse.c', 'nn/layers/pool.c', 'nn/layers/winograd_wave.c', 'nn/links.c',
    'nn/model.c', 'nn/models/custom.c', 'nn/models/efficientnet.c', 'nn/models/resnet.c',
    'nn/models/simple_cnn.c', 'nn/network.c', 'nn/parameter.c', 'nn/plan.c',
    'offline/audit.c', 'offline/audit_results.c', 'offline/audit_signatures.c',
    'offline/exposure.c', 'offline/planned_budget.c', 'offline/average.c', 'offline/classifier.c',
    'offline/final_metrics.c', 'offline/inspect.c',
    'report/csv.c', 'report/curves.c', 'report/history.c', 'report/html.c', 'report/markup.c',
    'report/measures.c', 'report/plot.c', 'report/status.c', 'report/study.c', 'report/suitability.c',
    'report/tables.c',
    'train/batch.c', 'train/description.c', 'train/foreign.c', 'train/loss.c', 'train/muon.c',
    'train/optimizer.c', 'train/schedule.c', 'train/tensors.c',
    'worker/class_mix.c', 'worker/local_data.c', 'worker/startup_report.c', 'worker/trainer.c', 'worker/training.c',
    'worker/worker.c',
  ),
  c_args: fuzzing, include_directories: includes, dependencies: engine_dependencies)

internal = declare_dependency(link_with: [engine, kernel_libraries, core],
  include_directories: includes, dependencies: engine_dependencies)
