#loc = loc(unknown)
#loc4 = loc("w")
#loc5 = loc("x")
module @jit_dense attributes {jax.uses_shape_polymorphism = true, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<i32> {jax.global_constant = "_platform_index"} loc(unknown), %arg1: tensor<1024x1024xf32> loc(unknown), %arg2: tensor<?x1024xf32> loc(unknown)) -> (tensor<?x1024xf32> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<1> : tensor<i32> loc(#loc)
    %0 = stablehlo.get_dimension_size %arg2, dim = 0 : (tensor<?x1024xf32>) -> tensor<i32> loc(#loc1)
    %1 = stablehlo.compare GE, %0, %c, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1> loc(#loc2)
    stablehlo.custom_call @shape_assertion(%1, %0) {api_version = 2 : i32, error_message = "Input shapes do not match the polymorphic shapes specification. Expected value >= 1 for dimension variable 'rows'. Using the following polymorphic shapes specifications: args[1].shape = (rows, 1024). Obtained dimension variables: 'rows' = {0} from specification 'rows' for dimension args[1].shape[0] (= {0}), . Please see https://docs.jax.dev/en/latest/501/shape-polymorphism.html#shape-assertion-errors for more details.", has_side_effect = true} : (tensor<i1>, tensor<i32>) -> () loc(#loc3)
    %2 = call @_wrapped_jax_export_main(%arg0, %0, %arg1, %arg2) : (tensor<i32>, tensor<i32>, tensor<1024x1024xf32>, tensor<?x1024xf32>) -> tensor<?x1024xf32> loc(#loc)
    return %2 : tensor<?x1024xf32> loc(#loc)
  } loc(#loc)
  func.func private @_wrapped_jax_export_main(%arg0: tensor<i32> {jax.global_constant = "_platform_index"} loc(unknown), %arg1: tensor<i32> {jax.global_constant = "rows"} loc(unknown), %arg2: tensor<1024x1024xf32> loc("w"), %arg3: tensor<?x1024xf32> loc("x")) -> (tensor<?x1024xf32> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<1> : tensor<i32> loc(#loc)
    %c_0 = stablehlo.constant dense<0> : tensor<i32> loc(#loc)
    %0 = "stablehlo.case"(%arg0) ({
      stablehlo.return %c_0 : tensor<i32> loc(#loc6)
    }, {
      stablehlo.return %c : tensor<i32> loc(#loc6)
    }) : (tensor<i32>) -> tensor<i32> loc(#loc6)
    %1 = "stablehlo.case"(%0) ({
      %2 = stablehlo.dot_general %arg3, %arg2, contracting_dims = [1] x [0] : (tensor<?x1024xf32>, tensor<1024x1024xf32>) -> tensor<?x1024xf32> loc(#loc6)
      stablehlo.return %2 : tensor<?x1024xf32> loc(#loc6)
    }, {
      %2 = stablehlo.dot_general %arg3, %arg2, contracting_dims = [1] x [0] : (tensor<?x1024xf32>, tensor<1024x1024xf32>) -> tensor<?x1024xf32> loc(#loc6)
      stablehlo.return %2 : tensor<?x1024xf32> loc(#loc6)
    }) : (tensor<i32>) -> tensor<?x1024xf32> loc(#loc6)
    return %1 : tensor<?x1024xf32> loc(#loc7)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("dimension_size")
#loc2 = loc("ge")
#loc3 = loc("shape_assertion")
#loc6 = loc("jit(dense)/dot_general")
#loc7 = loc("jit(dense)")
