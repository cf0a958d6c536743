-- Every key of an experiment. Those that Plato has carry its latest spelling.

---@class federated.Key
---@field [1] string the dotted name
---@field [2] "int"|"number"|"bool"|"string"|"list"|"any" a list may also be given as text with commas
---@field default any
---@field min number?
---@field max number?
---@field above number?
---@field below number?
---@field choices string[]? matched in any letter case; for a list, of its items

local MOST_CLIENTS, MOST = 10 ^ 7, 2 ^ 31 - 1

---@type federated.Key[]
return {
  { "general.base_path", "string", default = "." },
  { "general.seed", "int", default = 1 }, -- of the model and local training, and in place of seeds that are left out

  { "clients.total_clients", "int", default = 10, min = 1, max = MOST_CLIENTS },
  { "clients.per_round", "int", min = 1, max = MOST_CLIENTS }, -- all by default
  { "clients.do_test", "bool", default = false },
  { "clients.speed_simulation", "bool", default = false },
  { "clients.simulation_distribution.distribution", "string", default = "pareto",
    choices = { "normal", "uniform", "zipf", "pareto" } },
  { "clients.simulation_distribution.mean", "number", default = 10 },
  { "clients.simulation_distribution.sd", "number", default = 3, min = 0 },
  { "clients.simulation_distribution.low", "number", default = 0, min = 0 },
  { "clients.simulation_distribution.high", "number", default = 10, min = 0 },
  { "clients.simulation_distribution.s", "number", default = 2, above = 1 },
  { "clients.simulation_distribution.alpha", "number", default = 1, above = 0 },
  { "clients.max_sleep_time", "number", default = 60, min = 0 },
  { "clients.sleep_simulation", "bool", default = false },
  { "clients.avg_training_time", "number", min = 0 },
  { "clients.random_seed", "int", default = 1 },
  { "clients.proximal_term_penalty_constant", "number", default = 1, min = 0 },
  { "clients.pruning", "number", default = 0, min = 0, below = 1 }, -- the share of weights zeroed before sending
  { "clients.clip_norm", "number", above = 0 },
  { "clients.noise_multiplier", "number", default = 0, min = 0 },
  { "clients.update_bits", "int", default = 32 },

  { "server.random_seed", "int" },
  { "server.do_test", "bool", default = true },
  { "server.synchronous", "bool" }, -- by default true, unless the algorithm is asynchronous
  { "server.simulate_wall_time", "bool", default = false },
  { "server.minimum_clients_aggregated", "int", default = 1, min = 1, max = MOST_CLIENTS },
  { "server.staleness_bound", "int", default = 0, min = 0 },
  { "server.mixing_hyperparameter", "number", default = 0.9, above = 0, max = 1 },
  { "server.adaptive_mixing", "bool", default = false },
  { "server.staleness_weighting_function.type", "string", default = "constant",
    choices = { "constant", "polynomial", "hinge" } },
  { "server.staleness_weighting_function.a", "number", default = 1, min = 0 },
  { "server.staleness_weighting_function.b", "number", default = 4, min = 0 },
  { "server.pruning", "number", default = 0, min = 0, below = 1 },
  { "server.aggregation", "string", default = "mean", choices = { "mean", "median", "trimmed_mean" } },
  { "server.trim", "number", default = 0.1, min = 0, below = 0.5 },
  { "server.max_update_norm", "number", default = 1e15, above = 0, max = 1e15 },
  { "server.lr", "number", default = 0.01, above = 0 },
  { "server.beta1", "number", default = 0.9, min = 0, below = 1 },
  { "server.beta2", "number", default = 0.99, min = 0, below = 1 },
  { "server.eps", "number", default = 1e-3, above = 0 },

  { "data.datasource", "string", default = "CIFAR10" }, -- MNIST, FashionMNIST, CIFAR10, CIFAR100 or FILE.lua
  { "data.data_path", "string", default = "data" },
  { "data.generated", "bool", default = false }, -- made-up images of the source's shape
  { "data.preprocessing", "string", default = "plato", choices = { "plato", "niid_bench" } },
  { "data.trainset_size", "int", min = 1, max = MOST },
  { "data.testset_size", "int", min = 1, max = MOST },
  { "data.sampler", "string", default = "iid" },
  { "data.testset_sampler", "string" },
  { "data.partition_size", "int", min = 0, max = MOST }, -- by default an even share
  { "data.random_seed", "int" },
  { "data.concentration", "number", default = 1, above = 0 },
  { "data.non_iid_clients", "any", default = 0 }, -- a count, a list of ids, or text such as "1,3"
  { "data.per_client_classes_size", "int", default = 2, min = 1, max = MOST },
  { "data.client_quantity_concentration", "number", default = 1, above = 0 },
  { "data.label_concentration", "number", default = 1, above = 0 },
  { "data.min_partition_size", "int", min = 0, max = MOST },
  { "data.institution_class_ids", "string" }, -- such as "0,1; 2,3"
  { "data.label_distribution", "string", default = "iid", choices = { "iid", "noniid" } },

  { "trainer.rounds", "int", default = 5, min = 1, max = MOST },
  { "trainer.target_accuracy", "number", min = 0, max = 1 },
  { "trainer.epochs", "int", default = 1, min = 1, max = MOST },
  { "trainer.batch_size", "int", default = 32, min = 1, max = MOST },
  { "trainer.model_name", "string", default = "lenet5" }, -- see models.lua, or FILE.lua
  { "trainer.num_layers", "int", default = 40, min = 10, max = 1204 },
  { "trainer.optimizer", "string", default = "SGD", choices = { "SGD", "Adam", "AdamW", "RMSprop", "Adadelta" } },
  { "trainer.lr_scheduler", "string",
    choices = { "CosineAnnealingLR", "LambdaLR", "MultiStepLR", "StepLR", "ExponentialLR" } },
  { "trainer.global_lr_scheduler", "bool", default = false },

  { "parameters.model.num_classes", "int", min = 1, max = 10 ^ 6 }, -- by default the data's
  -- Left out, these are the optimiser's defaults.
  { "parameters.optimizer.lr", "number", above = 0 },
  { "parameters.optimizer.momentum", "number", min = 0, below = 1 },
  { "parameters.optimizer.weight_decay", "number", min = 0 },
  { "parameters.optimizer.dampening", "number", min = 0, max = 1 },
  { "parameters.optimizer.nesterov", "bool" },
  { "parameters.optimizer.betas", "list" },
  { "parameters.optimizer.eps", "number", min = 0 },
  { "parameters.optimizer.amsgrad", "bool" },
  { "parameters.optimizer.alpha", "number", min = 0, max = 1 },
  { "parameters.optimizer.centered", "bool" },
  { "parameters.optimizer.rho", "number", min = 0, max = 1 },
  { "parameters.learning_rate.T_max", "int", min = 1 }, -- batches
  { "parameters.learning_rate.eta_min", "number", default = 0, min = 0 },
  { "parameters.learning_rate.gamma", "number", default = 0.1, above = 0 },
  { "parameters.learning_rate.milestone_steps", "list" }, -- such as "80ep,120ep"; "it" counts batches
  { "parameters.learning_rate.warmup_steps", "any" }, -- likewise, one
  { "parameters.learning_rate.step_size", "int", default = 30, min = 1 }, -- epochs

  { "algorithm.type", "string", default = "fedavg" }, -- see algorithms/, or FILE.lua
  { "algorithm.cross_silo", "bool", default = false }, -- turns fedavg into cross_silo
  { "algorithm.total_silos", "int", default = 1, min = 1, max = MOST_CLIENTS },
  { "algorithm.local_rounds", "int", default = 1, min = 1, max = MOST },
  { "algorithm.pattern", "string", default = "constant", choices = { "constant", "uniform_random" } },
  { "algorithm.max_local_epochs", "int", default = 2, min = 2, max = MOST },
  -- Any key under algorithm.options is passed on to an algorithm of the user's.

  { "results.types", "list", default = { "round", "accuracy", "elapsed_time" }, choices = { "round", "accuracy",
    "accuracy_std", "elapsed_time", "round_time", "comm_time", "processing_time", "comm_overhead", "train_loss",
    "validation_loss" } },
  { "results.result_path", "string", default = "results" },
  { "results.record_clients_accuracy", "bool", default = false },
}
