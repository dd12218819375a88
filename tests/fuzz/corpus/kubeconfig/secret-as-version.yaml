%YAML hunter21.2
