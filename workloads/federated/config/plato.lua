-- What Plato's files say that keys.lua does not: earlier spellings, keys that are moot here, and features that we lack.
local plato = {}

plato.REQUIRED = { "clients.total_clients", "clients.per_round", "data.datasource", "data.sampler", "trainer.rounds",
  "trainer.epochs", "trainer.batch_size", "trainer.model_name", "trainer.optimizer" }

plato.RENAMED = {
  ["trainer.learning_rate"] = "parameters.optimizer.lr",
  ["trainer.momentum"] = "parameters.optimizer.momentum",
  ["trainer.weight_decay"] = "parameters.optimizer.weight_decay",
  ["trainer.mu"] = "clients.proximal_term_penalty_constant",
  ["parameters.optimizer.mu"] = "clients.proximal_term_penalty_constant",
  ["trainer.num_classes"] = "parameters.model.num_classes",
  ["trainer.lr_schedule"] = "trainer.lr_scheduler",
  ["trainer.lr_gamma"] = "parameters.learning_rate.gamma",
  ["trainer.lr_milestone_steps"] = "parameters.learning_rate.milestone_steps",
  ["trainer.lr_warmup_steps"] = "parameters.learning_rate.warmup_steps",
  ["trainer.lr_step_size"] = "parameters.learning_rate.step_size",
  ["server.checkpoint_dir"] = "server.checkpoint_path",
  ["server.model_dir"] = "server.model_path",
  ["results.results_dir"] = "results.result_path",
  ["results.result_dir"] = "results.result_path",
}

--- Makes a table by word from lists of words, each followed by what they all stand for.
---@param groups string[][]
---@return table<string, string>
local function by_word(groups)
  local meanings = {}
  for _, group in ipairs(groups) do
    for word in group[1]:gmatch("%S+") do meanings[word] = group[2] end
  end
  return meanings
end

--- With the reason.
plato.MOOT = by_word({
  { "server.address server.port", "a simulation opens no port, and real sites get theirs from the command line" },
  { "server.ping_interval server.ping_timeout", "a slow client is never taken for a dead one" },
  { "server.periodic_interval", "the server acts on each update as it comes" },
  { "trainer.max_concurrency trainer.parallelized clients.simulation",
    "each rank trains one client at a time; -np sets the number of ranks" },
  { "server.checkpoint_path server.model_path", "checkpoints and the model go into the folder of results" },
  { "clients.comm_simulation server.comm_simulation clients.compute_comm_time", "transfers are not simulated" },
  { "data.concurrent_download data.reload_data data.num_workers", "each rank reads the data once" },
  { "results.plot", "accuracy is always plotted by round" },
})

--- Features that change the result and that we lack, by key or by a map's key.
plato.LACKING = by_word({
  { "trainer.dp_epsilon trainer.dp_delta trainer.dp_max_grad_norm",
    "per-sample differential privacy (clients.clip_norm and clients.noise_multiplier act on whole updates)" },
  { "algorithm.personalization algorithm.local_layer_names algorithm.global_layer_names", "personalised models" },
  { "algorithm.split_learning algorithm.cut_layer parameters.model.cut_layer", "split learning" },
  { "clients.encrypt_ratio clients.random_mask", "encrypted updates" },
  { "clients.clients_requesting_deletion clients.data_deletion_round clients.deleted_data_ratio", "unlearning" },
  { "clients.attack_type clients.attacker_ids algorithm.attack_method", "simulated attacks" },
  { "server.request_update", "calling in slow clients' unfinished work" },
  { "server.clusters", "clustered training" },
  { "data.partition_distribution", "random partition sizes (the sampler sample_quantity_noniid is near)" },
  { "trainer.target_perplexity parameters.lora", "language models" },
  { "trainer.target_accuracy_std", "a target for the spread of accuracies" },
  { "trainer.use_mindspore trainer.use_tensorflow", "other frameworks' models" },
  { "parameters.loss_criterion", "options of the loss (an algorithm file can define a loss)" },
})

--- Keys that choose among Plato's classes, with the choices that mean nothing more than we do anyway.
plato.PLAIN = {
  ["clients.type"] = { "simple" },
  ["server.type"] = { "fedavg" },
  ["trainer.type"] = { "basic" },
  ["trainer.loss_criterion"] = { "CrossEntropyLoss" },
  ["trainer.model_type"] = { "lenet5", "resnet", "vgg", "wideresnet" },
}

--- Keys that list filters of payloads, with the key that pruning there sets.
plato.PROCESSORS = {
  ["clients.outbound_processors"] = { pruning = "clients.pruning" },
  ["server.outbound_processors"] = { pruning = "server.pruning" },
  ["clients.inbound_processors"] = {},
  ["server.inbound_processors"] = {},
}
plato.LOSSLESS = { model_compress = true, model_decompress = true, compress = true, decompress = true }
plato.PRUNED_SHARE = 0.2

--- Keys that only one algorithm reads. Plato's files have them beside `algorithm.type: fedavg`.
plato.READ_BY = by_word({
  { "clients.proximal_term_penalty_constant", "fedprox" },
  { "server.mixing_hyperparameter server.adaptive_mixing server.staleness_weighting_function.type", "fedasync" },
  { "server.lr server.beta1 server.beta2 server.eps", "fedadam" },
})

return plato
