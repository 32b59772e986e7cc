#include <stdexcept>

#include "seq2seq/model_file.h"

namespace examples::seq2seq {

void export_model(const OutputFile&, const Model&) {
  throw std::runtime_error(
      "export needs a build with ATTNOPS_TORCHSCRIPT=ON, and this one has OFF");
}

}  // namespace examples::seq2seq
