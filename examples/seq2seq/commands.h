#pragma once

#include <cstdint>
#include <string>

#include "common/decoding.h"
#include "common/program.h"
#include "common/training.h"
#include "seq2seq/model.h"

namespace examples::seq2seq {

/// main.cpp describes each flag.
struct TrainFlags {
  std::string data;
  std::string dictionary;
  std::string test;
  std::string valid;
  int64_t valid_every = 200;
  std::string out = "seq2seq.pt";
  bool overwrite = false;
  bool recompute = false;
  double save_every = 30;
  double timeout = 300;
  int64_t min_count = 1;
  int64_t beam_size = 1;
  ModelOptions model;
  TrainingOptions training;
};

/// Each returns the exit status.
int train(const TrainFlags& flags, const CommonFlags& common);
int decode(const std::string& model_path, const DecodeFlags& flags, const CommonFlags& common);

}  // namespace examples::seq2seq
