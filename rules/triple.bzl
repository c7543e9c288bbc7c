"""The triple that the target platform stands for. BUILD.bazel has the table."""

TripleInfo = provider(doc = "A value of --triple, which is empty if there is none.", fields = ["triple"])

def _triple(ctx):
    return [TripleInfo(triple = ctx.attr.value)]

_triple_rule = rule(implementation = _triple, attrs = {"value": attr.string()})

def triple_by_cpu(name, triples):
    """`triples` has one for each of some of @platforms' names for processors."""
    choices = [("@platforms//cpu:" + cpu, triple) for cpu, triple in triples.items()]
    _triple_rule(name = name, value = select(dict(choices + [("//conditions:default", "")])), tags = ["manual"])
