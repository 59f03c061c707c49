"""Any torch module that renders a view, trained by autograd."""
