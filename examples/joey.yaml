# For Joey NMT 2.3. It reads train.en, train.de, val.en and val.de from the working directory.
name: cover
model_dir: joey-cover
use_cuda: false
random_seed: 1

data:
  train: train
  dev: val
  src: {lang: en, level: word, lowercase: true, voc_limit: 2000}
  trg: {lang: de, level: word, lowercase: true, voc_limit: 2000}
  special_symbols: {unk_token: <unk>, pad_token: <pad>, bos_token: <s>, eos_token: </s>}

model:
  encoder:
    type: recurrent
    rnn_type: lstm
    hidden_size: 64
    embeddings: {embedding_dim: 128}
  decoder:
    type: recurrent
    rnn_type: lstm
    hidden_size: 128
    embeddings: {embedding_dim: 128}

training:
  optimizer: adam
  learning_rate: 0.003
  scheduling: exponential
  decrease_factor: 0.95
  clip_grad_norm: 1.0
  batch_size: 32
  epochs: 4
  logging_freq: 250
  validation_freq: 500
  early_stopping_metric: loss
  keep_best_ckpts: 1

testing:
  beam_size: 5
  max_output_length: 40
  eval_metrics: [bleu]
