// Adds each input to a running sum, halves the sum until it is small, and requantizes a second input.
"builtin.module"() ({
  "tosa.variable"() <{initial_value = dense<[1.0, -2.5, 0x3E800000]> : tensor<3xf32>, sym_name = "sum", type = f32, var_shape = dense<3> : tensor<1xindex>}> : () -> ()
  "func.func"() <{arg_attrs = [{tosa.tensor_name = "x"}, {tosa.tensor_name = "q"}], function_type = (tensor<3xf32>, tensor<2xi8>) -> (tensor<3xf32>, tensor<2xi8>), res_attrs = [{tosa.tensor_name = "y"}, {tosa.tensor_name = "r"}], sym_name = "main"}> ({
  ^bb0(%x: tensor<3xf32>, %q: tensor<2xi8>):
    %0 = "tosa.variable_read"() <{name = "sum"}> : () -> tensor<3xf32>
    %1 = "tosa.add"(%0, %x) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
    "tosa.variable_write"(%1) <{name = "sum"}> : (tensor<3xf32>) -> ()
    %2 = "tosa.while_loop"(%1) ({
    ^bb0(%a: tensor<3xf32>):
      %top = "tosa.reduce_max"(%a) <{axis = 0 : i32, nan_mode = #tosa.nan_mode<IGNORE>}> : (tensor<3xf32>) -> tensor<1xf32>
      %limit = "tosa.const"() <{values = dense<4.0> : tensor<1xf32>}> : () -> tensor<1xf32>
      %more = "tosa.greater"(%top, %limit) : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi1>
      "tosa.yield"(%more) : (tensor<1xi1>) -> ()
    }, {
    ^bb0(%a: tensor<3xf32>):
      %half = "tosa.const"() <{values = dense<"0x0000003F"> : tensor<3xf32>}> : () -> tensor<3xf32>
      %none = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
      %less = "tosa.mul"(%a, %half, %none) : (tensor<3xf32>, tensor<3xf32>, tensor<1xi8>) -> tensor<3xf32>
      "tosa.yield"(%less) : (tensor<3xf32>) -> ()
    }) : (tensor<3xf32>) -> tensor<3xf32>
    %3 = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
    %4 = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
    %5 = "tosa.const"() <{values = dense<-7> : tensor<1xi8>}> : () -> tensor<1xi8>
    %6 = "tosa.rescale"(%q, %3, %4, %5, %4) <{input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, scale32 = true}> : (tensor<2xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<2xi8>
    "func.return"(%2, %6) : (tensor<3xf32>, tensor<2xi8>) -> ()
  }) : () -> ()
}) : () -> ()
