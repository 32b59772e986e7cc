#include <sstream>

#include "attnops/torchscript.h"
#include "seq2seq/model_file.h"

namespace examples::seq2seq {

void export_model(const OutputFile& out, const Model& model) {
  torch::jit::Module script =
      std::visit([](const auto& holder) { return attnops::to_torchscript(holder); }, model.network);
  const auto put = [&](const char* name, const c10::IValue& value) {
    script.register_attribute(name, value.isTensor() ? c10::TensorType::get() : value.type(),
                              value);
  };
  put("source_vocabulary", model.language.source.words());
  put("target_vocabulary", model.language.target.words());
  put("start_token", kBoundary);
  put("end_token", kBoundary);
  put("unknown_token", kUnknown);
  put("max_output_length", model.language.max_output_length);
  put("subword_model", as_byte_tensor(model.language.subwords.model));
  std::ostringstream bytes;
  script.save(bytes);
  out.write(bytes.str());
}

}  // namespace examples::seq2seq
