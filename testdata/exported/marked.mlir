#loc = loc(unknown)
#loc1 = loc("x")
module @jit_marked attributes {jax.uses_shape_polymorphism = true, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<i32> {jax.global_constant = "_platform_index"} loc(unknown), %arg1: tensor<i32> loc("x")) -> (tensor<i32> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<10> : tensor<i32> loc(#loc)
    %c_0 = stablehlo.constant dense<0> : tensor<i32> loc(#loc)
    %c_1 = stablehlo.constant dense<1> : tensor<i32> loc(#loc)
    %0 = "stablehlo.case"(%arg0) ({
      stablehlo.return %c_1 : tensor<i32> loc(#loc9)
    }, {
      stablehlo.return %c_0 : tensor<i32> loc(#loc9)
    }) : (tensor<i32>) -> tensor<i32> loc(#loc9)
    %1 = "stablehlo.case"(%0) ({
      stablehlo.return %c_0 : tensor<i32> loc(#loc9)
    }, {
      stablehlo.return %c_1 : tensor<i32> loc(#loc9)
    }) : (tensor<i32>) -> tensor<i32> loc(#loc9)
    %2 = "stablehlo.case"(%1) ({
      stablehlo.return %c_1 : tensor<i32> loc(#loc10)
    }, {
      stablehlo.return %c_0 : tensor<i32> loc(#loc10)
    }) : (tensor<i32>) -> tensor<i32> loc(#loc10)
    %3 = "stablehlo.case"(%2) ({
      %4 = stablehlo.multiply %arg1, %c : tensor<i32> loc(#loc13)
      stablehlo.return %4 : tensor<i32> loc(#loc10)
    }, {
      %4 = stablehlo.add %arg1, %c_1 : tensor<i32> loc(#loc14)
      stablehlo.return %4 : tensor<i32> loc(#loc10)
    }) : (tensor<i32>) -> tensor<i32> loc(#loc10)
    return %3 : tensor<i32> loc(#loc5)
  } loc(#loc)
} loc(#loc)
#loc2 = loc("export.py":65:11 to :87)
#loc3 = loc("export.py":65:80 to :86)
#loc4 = loc("export.py":65:55 to :60)
#loc5 = loc("jit(marked)")
#loc6 = loc("marked"(#loc2))
#loc7 = loc("marked.<locals>.<lambda>"(#loc3))
#loc8 = loc("marked.<locals>.<lambda>"(#loc4))
#loc9 = loc("jit(marked)/platform_index"(#loc6))
#loc10 = loc("jit(marked)/cond"(#loc6))
#loc11 = loc(callsite(#loc7 at #loc6))
#loc12 = loc(callsite(#loc8 at #loc6))
#loc13 = loc("jit(marked)/cond/branch_0_fun/mul"(#loc11))
#loc14 = loc("jit(marked)/cond/branch_1_fun/add"(#loc12))
