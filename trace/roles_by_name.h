#pragma once

#include "trace/call.h"
#include "trace/piece.h"

// For a trace whose maker declared no role, as in format 1: the roles that Hugging Face's names and
// the engine's sites stood for.
namespace parity {

inline Role role_by_name(const TensorKey& key) {
  if (key.kind != Kind::gradient && !is_state(key.kind)) return Role::activation;
  const bool makes_scores =
      key.name.ends_with("q_proj.weight") || key.name.ends_with("k_proj.weight");
  return makes_scores ? Role::scores : Role::weight;
}

inline Role role_by_name(const Call& call) {
  const std::string& site = call.site;
  const std::string_view scope = std::string_view(site).substr(0, site.find('/'));
  if (scope == "loss" || scope == "val_loss" || scope == "grad_norm") return Role::total;
  if (scope == "pipeline") return Role::stage_output;
  if (scope == "token_losses" || site.ends_with("/all_reduce_patches_gradient"))
    return Role::statistic;
  const bool of_gradient = scope.ends_with(".weight") && call.kind != CallKind::all_gather;
  return of_gradient ? Role::weight : Role::activation;
}

}  // namespace parity
