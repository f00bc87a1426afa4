parity_library(compare
  SOURCES assembly.cpp curve_rules.cpp finding.cpp gradient_rules.cpp judgement.cpp protocol.cpp
          result.cpp same_bits.cpp tensor_rules.cpp update_rule.cpp
  USES trace)
