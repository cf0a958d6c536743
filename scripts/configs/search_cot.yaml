# Searches the cloud retrieval's learning rate and batch size, and stops weak trials early. See docs/lab.md.
#   dlrun experiment create scripts/configs/search_cot.yaml --config hyperparameters.data=/path/to/scenes
# Without data it trains on generated scenes.
name: cot_search
entrypoint: train_cot.lua --model_name okamura --fold 0 --maps none
hyperparameters:
  lr:
    type: log
    base: 10
    minval: -4
    maxval: -1
  global_batch_size:
    type: categorical
    vals: [64, 128, 256]
searcher:
  name: adaptive_asha
  metric: validation_loss
  max_length:
    epochs: 16
  max_trials: 16
reproducibility:
  experiment_seed: 1
