# Configuring, installing and importing, done rightly and wrongly.
add_python_tests(install WITH_PACKAGE cuda_choice import routes)
