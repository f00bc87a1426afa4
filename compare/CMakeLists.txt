parity_library(compare
  SOURCES assembly.cpp baseline_rules.cpp coverage.cpp curve_rules.cpp diagnosis.cpp distance.cpp
          finding.cpp gradient_rules.cpp judgement.cpp log_rules.cpp patterns.cpp protocol.cpp
          result.cpp same_bits.cpp state_chain.cpp tensor_rules.cpp update_rule.cpp
  USES trace)
