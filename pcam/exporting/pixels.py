"""A second input, of images as they are, which the graph crops and resizes as Pillow does."""

from string import Template

from onnxscript import ir

PIXELS = "pixels"

# ONNX's own Resize cannot both antialias and crop between two pixels. So each side is multiplied
# by a matrix of triangular weights, and rounded to whole values after each, as Pillow does.
_ALONG_A_SIDE = Template("""
    length$n = Gather(lengths, axis$n)
    kept$n = Mul(length$n, crop)
    step$n = Div(kept$n, side)
    reach$n = Max(step$n, one)
    offsets$n = Mul(from_middle, step$n)
    middle$n = Mul(length$n, half)
    centres$n = Add(offsets$n, middle$n)
    places$n = Range(half, length$n, one)
    column$n = Unsqueeze(places$n, second)
    signed$n = Sub(column$n, centres$n)
    apart$n = Abs(signed$n)
    within$n = Sub(reach$n, apart$n)
    raw$n = Relu(within$n)
    total$n = ReduceSum(raw$n, first)
    weights$n = Div(raw$n, total$n)
    mixed$n = MatMul($given, weights$n)
    raised$n = Add(mixed$n, nearly_half)
    rounded$n = Floor(raised$n)
    along$n = Transpose<perm = [0, 1, 3, 2]>(rounded$n)
""")
_EITHER_INPUT = Template("""
<ir_version: 10, opset_import: ["" : 18]>
either (
    optional(float[batch, 3, $size, $size]) images,
    optional(uint8[batch, height, width, 3]) pixels
) => (float[batch, 3, $size, $size] square) {
  has_pixels = OptionalHasElement(pixels)
  square = If(has_pixels) <
    else_branch = as_given () => (float[batch, 3, $size, $size] given) {
      given = OptionalGetElement(images)
    },
    then_branch = resizing () => (float[batch, 3, $size, $size] resized) <
      float one = {1}, float half = {0.5}, float nearly_half = {0.5001}, float white = {255},
      float side = {$size}, float crop = {$crop}, float[$size] from_middle = {$from_middle},
      int64 axis2 = {2}, int64 axis3 = {3}, int64[1] first = {0}, int64[1] second = {1}
    > {
      bytes = OptionalGetElement(pixels)
      planes = Transpose<perm = [0, 3, 1, 2]>(bytes)
      values = Cast<to = 1>(planes)
      shape = Shape(values)
      lengths = Cast<to = 1>(shape)
      $across
      $down
      resized = Div(along2, white)
    }
  >
}
""")


def add_pixels_input(model: ir.Model, size: int, centre_crop: float) -> None:
    """Both inputs become optional, and a caller gives one."""
    text = _EITHER_INPUT.substitute(
        size=size,
        crop=f"{centre_crop:.9f}",
        from_middle=", ".join(str(place - (size - 1) / 2) for place in range(size)),
        across=_ALONG_A_SIDE.substitute(n=3, given="values"),
        down=_ALONG_A_SIDE.substitute(n=2, given="along3"),
    )
    either, graph = ir.from_onnx_text(text).graph, model.graph
    nodes, inputs, (square,) = [*either], [*either.inputs], either.outputs
    for inner in either.subgraphs():
        for value in (*inner.initializers.values(), *(v for node in inner for v in node.outputs)):
            value.name = f"resizing.{value.name}"  # apart from the exporter's names
    either.inputs.clear()
    either.outputs.clear()
    either.remove(nodes)
    ir.convenience.replace_all_uses_with(graph.inputs[0], square)
    graph.inputs[:] = inputs
    graph.insert_before(graph[0], nodes)
