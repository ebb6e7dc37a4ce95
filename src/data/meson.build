data_sources = files(
  'assemble.c', 'class_names.c', 'codecs/bmp.c', 'codecs/codec.c', 'codecs/decode.c',
  'codecs/gif.c', 'codecs/jpeg.c', 'codecs/png.c', 'codecs/tiff.c', 'codecs/webp.c',
  'data_record.c', 'dataset_index.c', 'file_kinds.c', 'for_run.c', 'format.c', 'formats/cifar.c',
  'formats/idx.c', 'formats/image_files.c', 'formats/npy.c', 'formats/pack.c', 'formats/rows.c', 'holdout.c',
  'identities.c', 'image_cache.c', 'images.c', 'labels/assign.c', 'labels/columns.c', 'labels/file_names.c',
  'labels/finder.c', 'labels/folder.c', 'labels/from_paths.c', 'labels/from_table.c',
  'labels/headings.c', 'labels/json_lines.c', 'labels/label_conflicts.c', 'labels/layout.c',
  'labels/masks.c', 'labels/numbers.c', 'labels/patients.c', 'labels/roles.c', 'labels/rows.c', 'labels/table.c',
  'labels/unused.c', 'links.c', 'load.c', 'mask_values.c', 'people.c', 'raster.c', 'relabel.c', 'reread.c', 'resize.c', 'run_classes.c',
  'sample_check.c', 'scan.c', 'test_shares.c')
