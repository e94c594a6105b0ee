subdir('engine')  # libroundel
subdir('packaging')
roundel_data_dep = disabler()
roundel_train_dep = disabler()
with_gpu_trainer = {}
if has_trainer
  subdir('data')
  subdir('train')  # libroundel-train
endif
