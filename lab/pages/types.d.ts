// What the API gives (docs/lab-api.md), as far as the pages read it. Only the type checker uses this file.

type Child = Node | string | number | false | null | undefined | Child[];

interface User {
  name: string;
  admin: boolean;
}

interface Experiment {
  id: number;
  name: string;
  description: string;
  labels: string[];
  owner: string;
  state: string;
  archived: boolean;
  pool: string;
  searcher: string;
  metric: string;
  smaller_is_better: boolean;
  counter?: string;
  max_trials: number;
  trials: number;
  running_trials: number;
  failed_trials: number;
  progress: number;
  best_trial_id?: number;
  best_value?: number;
  created: number;
  ended?: number;
  seconds: number;
}

interface WholeExperiment extends Experiment {
  config: { searcher: { max_length?: { unit: string }; time_metric?: string } };
  config_text: string;
  problem?: string;
  notes: string;
  folder: string;
  brackets: { trials: number; concurrent: number; rungs: number[] }[];
}

interface Trial {
  id: number;
  experiment_id: number;
  state: string;
  hyperparameters: Record<string, unknown>;
  seed: number;
  bracket: number;
  rung: number;
  length?: number;
  batches?: number;
  best_value?: number;
  best_length?: number;
  latest_value?: number;
  restarts: number;
  problem?: string;
  reason?: string;
  started?: number;
  ended?: number;
  seconds: number;
  series?: Series[];
}

interface WholeTrial extends Trial {
  owner: string;
  metric: string;
  counter?: string;
  latest: Record<string, number | null>;
  folder: string;
  results: { rung: number; value: number }[];
  checkpoints: Checkpoint[];
}

interface Series {
  name: string;
  part?: string;
  x: number[];
  y: (number | null)[];
}
interface Curves {
  series: Series[];
  cursor: string;
  is_whole: boolean;
  finished: boolean;
  counter?: string;
}
interface Checkpoint {
  id: number;
  trial_id: number;
  length?: number;
  value?: number;
  size: number;
  created: number;
}
interface StoredFile {
  path: string;
  size: number;
  modified: number;
  is_picture: boolean;
}

interface Job {
  id: number;
  trial_id?: number;
  task_id?: number;
  owner: string;
  description: string;
  pool: string;
  slots: number;
  priority: number;
  state: string;
  wish?: string;
  host?: string;
  slurm_id?: string;
  reason?: string;
  created: number;
  started?: number;
}

interface Slot {
  pool: string;
  host?: string;
  number?: number;
  device?: string;
  name?: string;
  job?: Job;
}

interface Task {
  id: number;
  kind: string;
  description: string;
  owner: string;
  command?: string[];
  state: string;
  killed?: boolean;
  pool: string;
  slots: number;
  host?: string;
  reason?: string;
  exit_status?: number;
  problem?: string;
  created: number;
  started?: number;
  ended?: number;
  seconds?: number;
  config_text?: string;
}

interface Run {
  id: string;
  name: string;
  folder: string;
  state: string;
  modified: number;
  problem?: string;
  command?: string;
  settings: Record<string, unknown>;
  results: Record<string, number>;
}

/** Chart.js, as far as chart.js here calls it. */
interface ChartScale {
  min: number;
  max: number;
  ticks: { value: number }[];
  getPixelForValue(value: number): number;
}
declare class Chart {
  constructor(canvas: HTMLCanvasElement, config: object);
  ctx: CanvasRenderingContext2D;
  chartArea: { left: number; top: number; bottom: number; width: number; height: number };
  scales: { x: ChartScale; y: ChartScale };
  data: { datasets: object[] };
  options: object;
  update(): void;
  destroy(): void;
}
